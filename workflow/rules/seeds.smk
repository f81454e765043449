rule run_seed:
    """Train one side with one seed. The settings are no input, or another margin would train it again."""
    input:
        outdated=invocation.seeds.rerun_if_outdated,
    output:
        run=paths.SEED.format(run=RUN, seed="{seed}"),
    log:
        paths.SEED_LOG.format(run=RUN, seed="{seed}"),
    resources:
        **invocation.resources.of_seed(),
    params:
        settings=CASE_SETTINGS,
    shell:
        "samestep step seeds.run_seed --side {wildcards.side:q} --seed {wildcards.seed} --settings "
        "{params.settings:q} --output {output:q} --log {log:q}"
