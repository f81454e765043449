rule fetch_baselines:
    """Get the baselines of the current commit from DVC, and note the damaged ones."""
    input:
        stamp=paths.STAMP,
    output:
        unfetched=paths.UNFETCHED,
    log:
        "results/errors/fetch_baselines.log",
    priority: 2
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step fetch_baselines --log {log:q}"


rule update_baselines:
    """Promote the current results. The baselines are not outputs, or Snakemake would delete them first."""
    input:
        verdicts=session.for_each_case(paths.VERDICT),
        traces=session.for_each_case(paths.CALIBRATED),
    log:
        "results/errors/update_baselines.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step update_baselines --log {log:q}"
