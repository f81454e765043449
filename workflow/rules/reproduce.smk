rule check_claims:
    """Recompute published figures. It fetches the logs that are not here."""
    input:
        outdated=project.rerun_always(paths.REPRODUCTION_JSON),
    output:
        json=paths.REPRODUCTION_JSON,
        markdown=paths.REPRODUCTION,
    log:
        "results/errors/check_claims.log",
    localrule: True
    resources:
        machine=1,
    params:
        request=project.request,
    shell:
        "samestep step reproduce.check_claims --request {params.request:q} --json {output.json:q} "
        "--markdown {output.markdown:q} --errors {log:q}"


rule reproduce:
    """Give the verdicts, and fail on a difference. It has no output, so a failure keeps the report."""
    input:
        json=paths.REPRODUCTION_JSON,
    log:
        "results/errors/reproduce.log",
    localrule: True
    resources:
        machine=1,
    params:
        request=project.request,
    shell:
        "samestep step reproduce.conclude --request {params.request:q} --json {input.json:q} --errors "
        "{log:q}"
