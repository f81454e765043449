rule report:
    """Give the verdicts, and fail if a check does. It has no output, so a failure keeps the report."""
    input:
        json=paths.REPORT_JSON,
    log:
        "results/errors/report.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step conclude --log {log:q}"


use rule report as metrics with:
    input:
        summary=paths.METRICS,
        losses=paths.METRICS_LOSSES,
    log:
        "results/errors/metrics.log",


rule render_report:
    """Write the report as JSON, as markdown with its plots, and as a pull request comment."""
    input:
        verdicts=session.plan.final_verdicts(),
    output:
        json=paths.REPORT_JSON,
        markdown=paths.REPORT_MARKDOWN,
        comment=paths.COMMENT,
    log:
        "results/errors/render_report.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step render_report --log {log:q}"


rule write_metrics:
    """Write the figures that DVC compares between commits."""
    input:
        json=rules.render_report.output.json,
    output:
        summary=paths.METRICS,
        losses=paths.METRICS_LOSSES,
    log:
        "results/errors/write_metrics.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step write_metrics --log {log:q}"
