checkpoint look_at_seeds:
    """Say how many seeds each side needs next. The first look has none yet."""
    input:
        settings=CASE_SETTINGS,
        records=project.records,
        baselines=project.baselines,
        traces=paths.TRACES,
        earlier=invocation.seeds.earlier_look,
        seeds=invocation.seeds.seeds,
        outdated=project.rerun_if_outdated(paths.LOOK),
    output:
        look=paths.LOOK,
    log:
        "results/errors/look_at_seeds/{case}/{look}.log",
    localrule: True
    resources:
        machine=1,
    shell:
        "samestep step seeds.look_at_seeds --settings {input.settings:q} --records {input.records:q} "
        "--baselines {input.baselines:q} --traces {input.traces:q} --seeds {input.seeds:q} --output "
        "{output:q} --errors {log:q}"


checkpoint plan_stored_seeds:
    """Say whether the reference gets a new baseline, and so needs all its seeds."""
    input:
        verdict=paths.VERDICT,
        outdated=project.rerun_if_outdated(paths.SEEDS_TO_STORE),
    output:
        plan=paths.SEEDS_TO_STORE,
    log:
        "results/errors/plan_stored_seeds/{case}.log",
    localrule: True
    resources:
        machine=1,
    shell:
        "samestep step seeds.plan_stored_seeds --verdict {input.verdict:q} --output {output:q} --errors {log:q}"
