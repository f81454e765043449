rule report:
    """Give the verdicts, and fail if a check does. It has no output, so a failure keeps the report."""
    input:
        json=paths.REPORT_JSON,
    log:
        "results/errors/report.log",
    localrule: True
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step report.conclude --log {log:q}"


use rule report as metrics with:
    input:
        summary=paths.METRICS,
        losses=paths.METRICS_LOSSES,
    log:
        "results/errors/metrics.log",


rule render_report:
    """Write the report as JSON, markdown, HTML, JUnit XML and a pull request comment."""
    input:
        verdicts=session.final_verdicts(),
        stamp=session.if_stale(paths.REPORT_JSON, paths.STAMP),
    output:
        json=paths.REPORT_JSON,
        markdown=paths.REPORT_MARKDOWN,
        html=paths.REPORT_HTML,
        junit=paths.JUNIT,
        comment=paths.COMMENT,
    log:
        "results/errors/render_report.log",
    localrule: True
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step report.render_report --log {log:q}"


rule write_metrics:
    """Write the figures that DVC compares between commits."""
    input:
        json=rules.render_report.output.json,
        stamp=paths.STAMP,
    output:
        summary=paths.METRICS,
        losses=paths.METRICS_LOSSES,
    log:
        "results/errors/write_metrics.log",
    localrule: True
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step report.write_metrics --log {log:q}"
