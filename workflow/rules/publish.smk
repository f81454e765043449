rule publish:
    """Store the report in DVC, with its records, logs and config."""
    input:
        report=paths.REPORT_JSON,
        verdicts=project.verdicts,
        runs=project.runs,
    log:
        "results/errors/publish.log",
    localrule: True
    resources:
        machine=1,
    params:
        request=project.request,
    shell:
        "samestep step publish.publish --request {params.request:q} --report {input.report:q} --verdicts "
        "{input.verdicts:q} --runs {input.runs:q} --errors {log:q}"
