rule run_side:
    """Train one side of one case under the probe."""
    input:
        # The stamp is new in each invocation, so a rule that takes it as a plain input always runs.
        stamp=lambda wildcards: (
            paths.STAMP if wildcards.run in session.plan.outdated else ancient(paths.STAMP)
        ),
    output:
        result=paths.RUN,
    log:
        paths.RUN_LOG,
    priority: 1
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=session.machine_share,
    shell:
        "samestep step run_side {wildcards.run:q}"
