rule fetch_baselines:
    """Get the baselines of the current commit from DVC, and note the damaged ones."""
    input:
        stamp=paths.STAMP,
    output:
        unfetched=paths.UNFETCHED,
    log:
        "results/errors/fetch_baselines.log",
    priority: 2
    localrule: True
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step baselines.fetch_baselines --log {log:q}"


rule calibrate_case:
    """Make the traces that new baselines will hold, each checked against itself."""
    input:
        verdict=paths.VERDICT,
        stamp=paths.STAMP,
    output:
        traces=paths.CALIBRATED,
    log:
        "results/errors/calibrate_case/{case}.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        **session.resources.of_case(timed=False),
    shell:
        "samestep step baselines.calibrate_case {wildcards.case:q} --log {log:q}"


rule update_baselines:
    """Promote the current results. The baselines are not outputs, or Snakemake would delete them first."""
    input:
        traces=session.for_each_case(paths.CALIBRATED),
    log:
        "results/errors/update_baselines.log",
    localrule: True
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step baselines.update_baselines --log {log:q}"
