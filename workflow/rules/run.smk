rule run_side:
    """Run one side of one case under the probe."""
    input:
        stamp=session.if_stale(paths.RUN, paths.STAMP),
        smaller=session.smaller_size,
    output:
        result=paths.RUN,
    log:
        paths.RUN_LOG,
    priority: 1
    conda:
        "../../envs/environment.yaml"
    resources:
        **session.resources.of_run(),
    shell:
        "samestep step run.run_side {wildcards.run:q}"
