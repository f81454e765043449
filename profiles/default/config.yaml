# samestep takes a lock that cannot outlive its holder. Snakemake's would need --unlock after a kill.
nolock: true
rerun-incomplete: true
# samestep tells from content what is out of date, so editing a rule retrains nothing.
rerun-triggers: [mtime]
scheduler: greedy
# The steps print their own progress and errors.
quiet: [rules, progress, host]
