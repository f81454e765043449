rule verify_case:
    """Extract losses and timings, trace the sides whose bits differ, and compare each with its reference and baseline."""
    input:
        runs=session.run_results,
        baselines=session.if_stale(paths.VERDICT, paths.UNFETCHED),
    output:
        verdict=paths.VERDICT,
    log:
        "results/errors/verify_case/{case}.log",
    conda:
        "../../envs/environment.yaml"
    resources:
        **session.resources.of_case(timed=False),
    shell:
        "samestep step verify.verify_case {wildcards.case:q} --log {log:q}"
