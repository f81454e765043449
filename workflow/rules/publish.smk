rule publish:
    """Store the report in DVC, with its records, logs and config."""
    input:
        json=paths.REPORT_JSON,
    log:
        "results/errors/publish.log",
    localrule: True
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step publish.publish --log {log:q}"
