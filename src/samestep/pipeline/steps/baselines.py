"""Fetches baselines, and promotes results to new ones."""

from pathlib import Path

from samestep.baselines import fetch, pointers, update
from samestep.common import paths
from samestep.common.errors import EXIT_FAILED, UserError
from samestep.common.files import to_json, write_atomically
from samestep.common.stored import Stored
from samestep.pipeline.plan import Plan
from samestep.pipeline.steps import close_with
from samestep.pipeline.traces import tracing_of
from samestep.records.trace import TraceResult
from samestep.report import terminal
from samestep.verify.models import CaseVerdict


class _Calibrated(Stored):
    format_version: int = 1
    traces: dict[str, TraceResult]


def fetch_baselines(root: Path, plan: Plan) -> None:
    run_ids = [
        case.run_id(side) for case in plan.cases.values() for side in case.sides if case.has_baseline(side)
    ]
    damage = fetch.fetch(root, run_ids, root / plan.baselines_from)
    write_atomically(root / paths.UNFETCHED, to_json({"format_version": 1, "damage": damage}))


def calibrate_case(root: Path, plan: Plan, case_id: str) -> None:
    verdict = _verdict(root, case_id)
    changes = update.changes([verdict], {})
    wanted = not plan.options.against and update.allowed(changes, plan.options.accept)
    tracing = tracing_of(root, case_id, verdict.records())
    traces = {
        each.run_id: tracing.calibrated((each.side.name, plan.side(each.run_id)[1].job))
        for each in changes
        if wanted and each.action != "keep" and not each.side.record.log
    }
    _Calibrated(traces=traces).write(root / paths.CALIBRATED.format(case=case_id))


def update_baselines(root: Path, plan: Plan) -> int:
    if plan.options.against:
        raise UserError("--config against: an update replaces the current baselines. Leave the option out.")
    calibrated = (_Calibrated.read(root / paths.CALIBRATED.format(case=case_id)) for case_id in plan.cases)
    traces = {run_id: trace for case in calibrated for run_id, trace in case.traces.items()}
    changes = update.changes([_verdict(root, case_id) for case_id in plan.cases], traces)
    if allowed := update.allowed(changes, plan.options.accept):
        update.apply(root, changes, plan.options.accept)
    close_with(root, terminal.baseline_changes(changes, allowed, plan.remedies.accept))
    close_with(root, "".join(f"{warning}\n" for warning in pointers.hidden_from_git(root)))
    return 0 if allowed else EXIT_FAILED


def _verdict(root: Path, case_id: str) -> CaseVerdict:
    return CaseVerdict.read(root / paths.VERDICT.format(case=case_id))
