rule time_case:
    """Let each candidate take turns with its reference until its speed is clear."""
    input:
        verdict=paths.VERDICT,
        stamp=session.if_stale(paths.TIMED_VERDICT, paths.STAMP),
    output:
        verdict=paths.TIMED_VERDICT,
    log:
        "results/errors/time_case/{case}.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        **session.resources.of_case(timed=True),
    shell:
        "samestep step speed.time_case {wildcards.case:q} --log {log:q}"
