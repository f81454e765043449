rule report:
    """Give the verdicts, and fail if a check does. It has no output, so a failure keeps the report."""
    input:
        report=paths.REPORT_JSON,
    log:
        "results/errors/report.log",
    localrule: True
    resources:
        machine=1,
    shell:
        "samestep step report.conclude --report {input.report:q} --errors {log:q}"


use rule report as metrics with:
    input:
        report=paths.REPORT_JSON,
        summary=paths.METRICS,
    log:
        "results/errors/metrics.log",


rule render_report:
    """Write the report as JSON, markdown, HTML, JUnit XML and a pull request comment."""
    input:
        settings=paths.SETTINGS.format(name="report"),
        verdicts=project.final_verdicts,
        outdated=project.rerun_if_outdated(paths.RENDERED),
    output:
        json=paths.REPORT_JSON,
        markdown=paths.REPORT_MARKDOWN,
        html=paths.REPORT_HTML,
        junit=paths.JUNIT,
        comment=paths.COMMENT,
        rendered=paths.RENDERED,
    log:
        "results/errors/render_report.log",
    localrule: True
    resources:
        machine=1,
    params:
        folder=lambda wildcards, output: os.path.dirname(output.json),
    shell:
        "samestep step report.render_report --settings {input.settings:q} --verdicts {input.verdicts:q} "
        "--folder {params.folder:q} --rendered {output.rendered:q} --errors {log:q}"


rule write_metrics:
    """Write the figures that DVC compares between commits. Git may have put older ones in their place."""
    input:
        report=paths.REPORT_JSON,
        outdated=project.rerun_always(paths.METRICS),
    output:
        summary=paths.METRICS,
        losses=paths.METRICS_LOSSES,
    log:
        "results/errors/write_metrics.log",
    localrule: True
    resources:
        machine=1,
    shell:
        "samestep step report.write_metrics --report {input.report:q} --summary {output.summary:q} "
        "--losses {output.losses:q} --errors {log:q}"
