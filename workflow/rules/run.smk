rule write_settings:
    """Write down what the config asks of one case or of the report."""
    input:
        outdated=project.rewrite_if_changed,
    output:
        settings=paths.SETTINGS,
    log:
        "results/errors/write_settings/{name}.log",
    priority: 2
    localrule: True
    resources:
        machine=1,
    params:
        content=project.content,
    shell:
        "printf %s {params.content:q} > {output:q} 2> {log:q}"


rule run_side:
    """Run one side under the probe. Its result says for itself whether its settings have changed."""
    input:
        smaller=project.smaller_run,
        outdated=project.rerun_if_run_outdated,
    output:
        run=paths.RUN.format(run=RUN),
    log:
        paths.RUN_LOG.format(run=RUN),
    priority: 1
    resources:
        **invocation.resources.of_run(),
    params:
        because=project.because,
        settings=paths.SETTINGS.format(name=RUN),
    shell:
        "samestep step run.run_side --name {wildcards.case:q}/{wildcards.side:q} --settings "
        "{params.settings:q} --smaller {input.smaller:q} --output {output:q} --log {log:q} "
        "--because={params.because:q}"


rule extract_record:
    """Extract a run's losses, digests and timings, from the probe's notes or from its log."""
    input:
        settings=CASE_SETTINGS,
        runs=project.own_run,
        outdated=project.rerun_if_outdated(paths.RECORD.format(run=RUN)),
    output:
        record=paths.RECORD.format(run=RUN),
    log:
        "results/errors/extract_record/{case}/{side}.log",
    localrule: True
    resources:
        machine=1,
    params:
        printed=paths.RUN_LOG.format(run=RUN),
    shell:
        "samestep step extract.extract_record --side {wildcards.side:q} --settings {input.settings:q} "
        "--runs {input.runs:q} --printed {params.printed:q} --output {output:q} --errors {log:q}"
