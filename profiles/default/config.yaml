# samestep takes a lock that cannot outlive its holder. Snakemake's would need --unlock after a kill.
nolock: true
rerun-incomplete: true
# Each run carries its own proof of being current, so editing a rule retrains nothing.
rerun-triggers: [mtime]
scheduler: greedy
# The steps print their own progress and errors.
quiet: [rules, progress, host]
