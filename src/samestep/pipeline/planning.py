"""Makes the plan: what the config asks for, less what is there and current."""

import os
import shutil
from pathlib import Path

from samestep.common import git, paths
from samestep.config.cases import Case, Side
from samestep.config.load import Request
from samestep.pipeline import proofs, runs
from samestep.pipeline.freshness import why_outdated
from samestep.pipeline.plan import Plan
from samestep.run.checkouts import check_out
from samestep.run.dependencies import Changes
from samestep.verify.outcome import Remedies


def make_plan(root: Path, request: Request, on_cluster: bool) -> Plan:
    options, shelf = request.options, root
    commits = {side.job.revision for case in request.cases for side in case.sides}
    if options.against:
        commits.add(commit := git.require_commit(root, options.against, "--config against"))
        shelf = check_out(root, commit, root / paths.CHECKOUTS)
    if not (options.suite or options.case):
        for folder in (root / paths.CHECKOUTS).glob("*"):
            if folder.name not in commits:
                shutil.rmtree(folder, ignore_errors=True)
    plan = Plan(
        config_path=request.file,
        config_file=Path(request.file).name if Path(request.file).is_absolute() else request.file,
        options=options,
        strict=request.strict,
        claims=request.claims,
        corpus=request.corpus,
        on_cluster=on_cluster,
        baselines_from=os.path.relpath(shelf, root),
        remedies=Remedies(
            make=request.command("update_baselines"),
            accept=request.command("update_baselines", accept="the reason"),
        ),
        cases={case.id: case for case in request.cases},
        outdated=_outdated(root, request.cases),
    )
    return plan.model_copy(update={"stale": _stale(root, plan)})


def _outdated(root: Path, cases: list[Case]) -> dict[str, str]:
    changes, reasons = Changes(root), dict[str, str]()

    def why(case: Case, side: Side) -> str | None:
        run_id = case.run_id(side)
        if side.log and not (root / paths.RUN_LOG.format(run=run_id)).exists():
            return "it has no output yet"
        return why_outdated(
            root / paths.RUN.format(run=run_id),
            side.job,
            root,
            changes,
            origin=runs.sweep_origin(root, side),
            may_run_out=bool(side.smaller),
            needs_quiet=case.measures,
        ) or ("a smaller size is run again" if side.smaller in reasons else None)

    for case in cases:
        for side in case.sides:
            if side.is_run and (reason := why(case, side)):
                reasons[case.run_id(side)] = reason
    return reasons


def _stale(root: Path, plan: Plan) -> set[str]:
    stale = {paths.RUN.format(run=run_id) for run_id in plan.outdated}
    for case in plan.cases.values():
        verdict, final = paths.VERDICT.format(case=case.id), plan.final_verdict(case)
        retrained = any(case.run_id(side) in plan.outdated for side in case.sides)
        if retrained or not proofs.holds(root, proofs.of_verdict(root, plan, case), verdict):
            stale |= {verdict, final}
        elif case.has_speed and not proofs.holds(root, proofs.of_timed_verdict(root, case), final):
            stale.add(final)
    if stale or not proofs.holds(root, proofs.of_report(root, plan), paths.REPORT_JSON):
        stale.add(paths.REPORT_JSON)
    return stale
