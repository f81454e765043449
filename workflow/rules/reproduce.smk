rule check_claims:
    """Recompute published figures. It fetches the logs that are not here."""
    input:
        stamp=paths.STAMP,
    output:
        json=paths.REPRODUCTION_JSON,
        markdown=paths.REPRODUCTION,
    log:
        "results/errors/check_claims.log",
    localrule: True
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step reproduce.check_claims --log {log:q}"


rule reproduce:
    """Give the verdicts, and fail on a difference. It has no output, so a failure keeps the report."""
    input:
        json=rules.check_claims.output.json,
    log:
        "results/errors/reproduce.log",
    localrule: True
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step reproduce.conclude --log {log:q}"
