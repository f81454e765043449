rule verify_case:
    """Compare each side of a case with its reference and its baseline."""
    input:
        records=session.records,
        unfetched=paths.UNFETCHED,
        traces=paths.TRACES,
    output:
        verdict=paths.VERDICT,
    log:
        "results/errors/verify_case/{case}.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step verify_case {wildcards.case:q} --log {log:q}"
