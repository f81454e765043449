rule trace_case:
    """Make the runs that the judge asks for: to the end, and in float64 where bits differ."""
    input:
        settings=CASE_SETTINGS,
        runs=project.case_runs,
        records=project.records,
        baselines=project.baselines,
        outdated=project.rerun_if_outdated(paths.TRACES),
    output:
        traces=paths.TRACES,
    log:
        "results/errors/trace_case/{case}.log",
    resources:
        **invocation.resources.of_case(timed=False),
    shell:
        "samestep step verify.trace_case --settings {input.settings:q} --records {input.records:q} "
        "--runs {input.runs:q} --baselines {input.baselines:q} --output {output:q} --errors {log:q}"


rule verify_case:
    """Judge each side's numbers. It only reads files."""
    input:
        settings=CASE_SETTINGS,
        records=project.records,
        smaller=project.smaller_records,
        baselines=project.baselines,
        traces=project.traces,
        look=invocation.seeds.last_look,
        outdated=project.rerun_if_outdated(paths.VERDICT),
    output:
        verdict=paths.VERDICT,
    log:
        "results/errors/verify_case/{case}.log",
    localrule: True
    resources:
        machine=1,
    shell:
        "samestep step verify.verify_case --settings {input.settings:q} --records {input.records:q} "
        "--smaller {input.smaller:q} --baselines {input.baselines:q} --traces {input.traces:q} "
        "--look {input.look:q} --output {output:q} --errors {log:q}"
