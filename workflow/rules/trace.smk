rule trace_case:
    """Run in open loop the sides whose bits differ from their reference's or their baseline's."""
    input:
        records=session.records,
        unfetched=paths.UNFETCHED,
    output:
        traces=paths.TRACES,
    log:
        "results/errors/trace_case/{case}.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=session.tracing_share,
    shell:
        "samestep step trace_case {wildcards.case:q} --log {log:q}"


rule calibrate_case:
    """Make the traces that new baselines will hold, each checked against itself."""
    input:
        verdict=paths.VERDICT,
    output:
        traces=paths.CALIBRATED,
    log:
        "results/errors/calibrate_case/{case}.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=session.tracing_share,
    shell:
        "samestep step calibrate_case {wildcards.case:q} --log {log:q}"
