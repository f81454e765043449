rule extract_record:
    """Turn a run or a log into losses and timings. Only training is cached: from here on, all is worked out anew."""
    input:
        result=session.run_result,
        stamp=paths.STAMP,
    output:
        record=paths.RECORD,
    log:
        "results/errors/extract_record/{run}.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        machine=1,
    shell:
        "samestep step extract_record {wildcards.run:q} --log {log:q}"
