"""The steps that the rules run, each in a process of its own. They return an exit code."""

import json
import os
import shutil
import sys
from pathlib import Path

from samestep.baselines import fetch, update
from samestep.errors import EXIT_FAILED
from samestep.files import to_json, write_atomically
from samestep.pipeline import freshness, paths
from samestep.pipeline.plan import Plan
from samestep.records.extract import diagnose, extract
from samestep.records.models import Record
from samestep.report import terminal, wording
from samestep.report.models import Report, make_report
from samestep.run import guard
from samestep.run.launcher import SCRATCH_PREFIX, launch
from samestep.verify.case import judge
from samestep.verify.models import CaseVerdict


def run_side(root: Path, plan: Plan, run_id: str) -> int:
    """A job that fails is a result like any other, so that the report is still made."""
    job, log = plan.side(run_id)[1].job, root / paths.RUN_LOG.format(run=run_id)
    # Left by a kill. A rank that outlived it ends when its folder goes.
    for scratch in log.parent.glob(f"{SCRATCH_PREFIX}{log.stem}.*"):
        shutil.rmtree(scratch, ignore_errors=True)
    conditions = freshness.conditions(job, root)
    _say(f"start  {wording.label(run_id)}, because {plan.outdated.get(run_id, 'it was forced')}")
    guard.adopt_orphans()
    try:
        run = launch(job, root, log, on_wait=lambda: _say("       waiting for another job on this machine"))
    finally:
        guard.kill_descendants()
    stored = json.loads(
        to_json({"format_version": freshness.RUN_FORMAT_VERSION, **run, "conditions": conditions})
    )
    write_atomically(root / paths.RUN.format(run=run_id), to_json({**stored, "seal": freshness.seal(stored)}))

    status = diagnose(run, job.steps)[0]
    count = f"{_count_finished(root)}/{len(plan.outdated)}" if run_id in plan.outdated else "done"
    result = f"{job.steps} steps" if status == "ok" else wording.STATUS_WORDS[status]
    _say(f"{count:<6} {wording.label(run_id)}: {result} in {run['wall_seconds']:.1f} s")
    return 0


def extract_record(root: Path, plan: Plan, run_id: str) -> int:
    case, side = plan.side(run_id)
    run = json.loads((root / paths.RUN.format(run=run_id)).read_bytes())
    record = extract(run, side.job.steps, side.job.timed, case.warmup, side.samples_per_step)
    record.write(root / paths.RECORD.format(run=run_id))
    return 0


def fetch_baselines(root: Path, plan: Plan) -> int:
    run_ids = [case.run_id(side) for case in plan.cases.values() if case.baseline for side in case.sides]
    damage = fetch.fetch(root, run_ids)
    write_atomically(root / paths.UNFETCHED, to_json({"format_version": 1, "damage": damage}))
    return 0


def verify_case(root: Path, plan: Plan, case_id: str) -> int:
    case = plan.cases[case_id]
    damage = json.loads((root / paths.UNFETCHED).read_bytes())["damage"]
    run_ids = {side.name: case.run_id(side) for side in case.sides}
    records = {name: Record.read(root / paths.RECORD.format(run=run_id)) for name, run_id in run_ids.items()}
    shelves = {
        name: fetch.read_shelf(root, run_id, damage) for name, run_id in run_ids.items() if case.baseline
    }
    judge(case, records, shelves, plan.remedies).write(root / paths.VERDICT.format(case=case_id))
    return 0


def render_report(root: Path, plan: Plan) -> int:
    from samestep.report.render import render  # Only this step should pay for importing matplotlib.

    render(make_report(_verdicts(root, plan), plan.config_file, plan.selection, plan.strict), root)
    return 0


def write_metrics(root: Path, plan: Plan) -> int:
    from samestep.report import metrics

    report = Report.read(root / paths.REPORT_JSON)
    write_atomically(root / paths.METRICS, to_json(metrics.summary(report)))
    write_atomically(root / paths.METRICS_LOSSES, metrics.losses(report))
    return 0


def conclude(root: Path, plan: Plan) -> int:
    report = Report.read(root / paths.REPORT_JSON)
    _close_with(root, terminal.summary(report))
    return EXIT_FAILED if report.outcome == "fail" or (report.strict and report.outcome != "pass") else 0


def update_baselines(root: Path, plan: Plan) -> int:
    changes = update.changes(_verdicts(root, plan))
    if allowed := update.allowed(changes, plan.accept):
        update.apply(root, changes, plan.accept)
    _close_with(root, terminal.baseline_changes(changes, allowed, plan.remedies.accept))
    return 0 if allowed else EXIT_FAILED


def _verdicts(root: Path, plan: Plan) -> list[CaseVerdict]:
    return [CaseVerdict.read(root / paths.VERDICT.format(case=case_id)) for case_id in plan.cases]


def _close_with(root: Path, text: str) -> None:
    """Snakemake's handlers print it, so that it comes last."""
    with (root / paths.CLOSING).open("a") as file:
        file.write(text)


def _count_finished(root: Path) -> int:
    with (root / paths.PROGRESS).open("ab", buffering=0) as file:
        file.write(b".")
        return os.lseek(file.fileno(), 0, os.SEEK_CUR)


def _say(line: str) -> None:
    # One write, so that the lines of parallel jobs do not mix.
    os.write(sys.stderr.fileno(), f"{line}\n".encode())
