rule fetch_baselines:
    """Get a case's baselines from DVC, and note the damaged ones."""
    input:
        settings=CASE_SETTINGS,
        outdated=project.rerun_if_outdated(paths.FETCHED),
    output:
        baselines=paths.FETCHED,
    log:
        "results/errors/fetch_baselines/{case}.log",
    localrule: True
    resources:
        machine=1,
    shell:
        "samestep step baselines.fetch_baselines --settings {input.settings:q} --output {output:q} "
        "--errors {log:q}"


rule calibrate_case:
    """Make the traces that new baselines will hold, each checked against itself."""
    input:
        verdict=paths.VERDICT,
        runs=project.case_runs,
        traces=project.traces,
        outdated=project.rerun_if_outdated(paths.CALIBRATED),
    output:
        traces=paths.CALIBRATED,
    log:
        "results/errors/calibrate_case/{case}.log",
    resources:
        **invocation.resources.of_case(timed=False),
    shell:
        "samestep step baselines.calibrate_case --verdict {input.verdict:q} --runs {input.runs:q} "
        "--known {input.traces:q} --output {output:q} --errors {log:q}"


rule update_baselines:
    """Promote the current results. The baselines are not outputs, or Snakemake would delete them first."""
    input:
        verdicts=project.verdicts,
        calibrated=project.calibrated,
        seeds=invocation.seeds.to_store,
    log:
        "results/errors/update_baselines.log",
    localrule: True
    resources:
        machine=1,
    params:
        request=project.request,
    shell:
        "samestep step baselines.update_baselines --request {params.request:q} --verdicts "
        "{input.verdicts:q} --calibrated {input.calibrated:q} --seeds {input.seeds:q} --errors {log:q}"
