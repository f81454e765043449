"""Makes the report after a cluster ended some of the jobs. Snakemake gives up on all that depends on them."""

from pathlib import Path
from typing import Any

from samestep.common import paths
from samestep.config.cases import Case, Side
from samestep.measure.tracing import Tracing
from samestep.pipeline import runs
from samestep.pipeline.plan import Plan
from samestep.pipeline.steps import report, verify
from samestep.records.measurement import Failure, Measurement
from samestep.verify.models import CaseVerdict
from samestep.verify.speed.case import with_speed

_CAUSE = "its job on the cluster was cancelled, passed a limit or failed. See .snakemake/slurm_logs/"


def salvage(root: Path, plan: Plan) -> None:
    for case in plan.cases.values():
        if _is_missing(root, plan, path := paths.VERDICT.format(case=case.id)):
            made = {side.name: _run(root, plan, case, side) for side in case.sides if side.is_run}
            tracing = Tracing(lambda jobs: [runs.unmade(job, "cancelled", _CAUSE) for _, job in jobs])
            verify.judge_case(root, plan, case, verify.extract_records(root, case, made), tracing).write(
                root / path
            )
        if case.has_speed and _is_missing(root, plan, plan.final_verdict(case)):
            lost = Measurement(failure=Failure(side="pair", status="cancelled", cause=_CAUSE, log_tail=[]))
            verdict = with_speed(
                case, CaseVerdict.read(root / path), {side.name: lost for side in case.sides}
            )
            verdict.write(root / plan.final_verdict(case))
    report.render_report(root, plan)
    report.conclude(root, plan)


def _run(root: Path, plan: Plan, case: Case, side: Side) -> dict[str, Any]:
    run_id = case.run_id(side)
    if _is_missing(root, plan, paths.RUN.format(run=run_id)):
        return runs.unmade(side.job, "cancelled", _CAUSE)
    return runs.read(root, run_id)


def _is_missing(root: Path, plan: Plan, path: str) -> bool:
    """What was to be made anew was dated back before the stamp."""
    file = root / path
    return not file.exists() or (
        path in plan.stale and file.stat().st_mtime < (root / paths.STAMP).stat().st_mtime
    )
