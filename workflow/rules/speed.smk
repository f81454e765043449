rule time_case:
    """Let each candidate take turns with its reference until its speed is clear."""
    input:
        verdict=paths.VERDICT,
        outdated=project.rerun_if_outdated(paths.TIMED_VERDICT),
    output:
        verdict=paths.TIMED_VERDICT,
    log:
        "results/errors/time_case/{case}.log",
    resources:
        **invocation.resources.of_case(timed=True),
    shell:
        "samestep step speed.time_case --verdict {input.verdict:q} --output {output:q} --errors {log:q}"
