rule time_case:
    """Let each candidate take turns with its reference until its speed is clear."""
    input:
        records=session.records,
    output:
        measurements=paths.MEASUREMENTS,
    log:
        "results/errors/time_case/{case}.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=WHOLE_MACHINE,
    shell:
        "samestep step time_case {wildcards.case:q} --log {log:q}"


rule verify_speed:
    """Add the speed verdicts to those on numerics."""
    input:
        verdict=paths.VERDICT,
        measurements=rules.time_case.output.measurements,
    output:
        verdict=paths.TIMED_VERDICT,
    log:
        "results/errors/verify_speed/{case}.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step verify_speed {wildcards.case:q} --log {log:q}"
