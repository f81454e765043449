"""The steps that the rules run, each in a process of its own. They return an exit code."""

import json
import os
from pathlib import Path

from samestep.baselines import fetch, update
from samestep.config.cases import REFERENCE, Case
from samestep.errors import EXIT_FAILED, UserError
from samestep.files import to_json, write_atomically
from samestep.pipeline import measurements, paths, runs
from samestep.pipeline.plan import Plan
from samestep.records.extract import diagnose, extract
from samestep.records.measurement import CaseMeasurements
from samestep.records.models import STATUS_WORDS, Record
from samestep.records.trace import Evidence
from samestep.report import terminal, wording
from samestep.report.models import Report, make_report
from samestep.stored import Stored
from samestep.verify.case import CaseTraces, Shelf, judge
from samestep.verify.models import CaseVerdict
from samestep.verify.numerics import needs_traces
from samestep.verify.speed.case import with_speed


class _Calibrated(Stored):
    format_version: int = 1
    traces: dict[str, Evidence]


def run_side(root: Path, plan: Plan, run_id: str) -> int:
    """A job that fails is a result like any other, so that the report is still made."""
    job = plan.side(run_id)[1].job
    terminal.say(f"start  {wording.label(run_id)}, because {plan.outdated.get(run_id, 'it was forced')}")
    run = runs.make(root, job, root / paths.RUN.format(run=run_id), root / paths.RUN_LOG.format(run=run_id))
    status = diagnose(run, job.steps)[0]
    count = f"{_count_finished(root)}/{len(plan.outdated)}" if run_id in plan.outdated else "done"
    result = f"{job.steps} steps" if status == "ok" and job.step != "process" else STATUS_WORDS[status]
    terminal.say(f"{count:<6} {wording.label(run_id)}: {result} in {run['wall_seconds']:.1f} s")
    return 0


def extract_record(root: Path, plan: Plan, run_id: str) -> int:
    case, side = plan.side(run_id)
    record = None
    if side.is_run:
        run = json.loads((root / paths.RUN.format(run=run_id)).read_bytes())
        record = extract(run, side.job.steps, side.job.timed, case.warmup, side.samples_per_step)
    if side.log or not record:
        from samestep.records.extract_log import extract_log  # It imports numpy.

        record = extract_log(root, side, case.warmup, record, paths.RUN_LOG.format(run=run_id))
    record.write(root / paths.RECORD.format(run=run_id))
    return 0


def fetch_baselines(root: Path, plan: Plan) -> int:
    run_ids = [case.run_id(side) for case in plan.cases.values() if case.baseline for side in case.sides]
    damage = fetch.fetch(root, run_ids)
    write_atomically(root / paths.UNFETCHED, to_json({"format_version": 1, "damage": damage}))
    return 0


def trace_case(root: Path, plan: Plan, case_id: str) -> int:
    case = plan.cases[case_id]
    records, shelves = _records(root, case), _shelves(root, case)
    tracing, against_reference, against_baseline = runs.tracing(root, case_id, records), {}, {}
    for side in case.sides:
        record, shelf, named = records[side.name], shelves.get(side.name, Shelf()), (side.name, side.job)
        if not side.tolerance and needs_traces(records[REFERENCE], record):
            against_reference[side.name] = tracing.between((REFERENCE, case.sides[0].job), named)
        baseline = shelf.nearest(record)
        if baseline and baseline.path in shelf.traces and needs_traces(baseline.record, record):
            against_baseline[side.name] = tracing.against(shelf.traces[baseline.path], named)
    traces = CaseTraces(against_reference=against_reference, against_baseline=against_baseline)
    traces.write(root / paths.TRACES.format(case=case_id))
    return 0


def verify_case(root: Path, plan: Plan, case_id: str) -> int:
    case, traces = plan.cases[case_id], CaseTraces.read(root / paths.TRACES.format(case=case_id))
    verdict = judge(case, _records(root, case), _shelves(root, case), traces, plan.remedies)
    verdict.write(root / paths.VERDICT.format(case=case_id))
    return 0


def time_case(root: Path, plan: Plan, case_id: str) -> int:
    case = plan.cases[case_id]
    records = _records(root, case)
    made = {side.name: measurements.measure(root, case, side, records) for side in case.sides if side.speed}
    CaseMeasurements(candidates=made).write(root / paths.MEASUREMENTS.format(case=case_id))
    return 0


def verify_speed(root: Path, plan: Plan, case_id: str) -> int:
    made = CaseMeasurements.read(root / paths.MEASUREMENTS.format(case=case_id)).candidates
    verdict = with_speed(
        plan.cases[case_id], CaseVerdict.read(root / paths.VERDICT.format(case=case_id)), made
    )
    verdict.write(root / paths.TIMED_VERDICT.format(case=case_id))
    return 0


def calibrate_case(root: Path, plan: Plan, case_id: str) -> int:
    changes = update.changes([CaseVerdict.read(root / paths.VERDICT.format(case=case_id))], {})
    promoted = [
        each for each in changes if each.action != "keep" and not each.side.record.log
    ] * update.allowed(changes, plan.accept)
    tracing = runs.tracing(root, case_id, _records(root, plan.cases[case_id]))
    traces = {
        each.run_id: tracing.calibrated((each.side.name, plan.side(each.run_id)[1].job)) for each in promoted
    }
    _Calibrated(traces=traces).write(root / paths.CALIBRATED.format(case=case_id))
    return 0


def render_report(root: Path, plan: Plan) -> int:
    from samestep.report.render import render  # Only this step should pay for importing matplotlib.

    verdicts = [CaseVerdict.read(root / path) for path in plan.final_verdicts()]
    render(make_report(verdicts, plan.config_file, plan.selection, plan.strict), root)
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
    calibrated = (_Calibrated.read(root / paths.CALIBRATED.format(case=case_id)) for case_id in plan.cases)
    traces = {run_id: trace for case in calibrated for run_id, trace in case.traces.items()}
    changes = update.changes(_verdicts(root, plan), traces)
    if allowed := update.allowed(changes, plan.accept):
        update.apply(root, changes, plan.accept)
    _close_with(root, terminal.baseline_changes(changes, allowed, plan.remedies.accept))
    return 0 if allowed else EXIT_FAILED


def check_claims(root: Path, plan: Plan) -> int:
    from samestep.claims.check import check_all
    from samestep.report.markdown import template

    try:
        checked = check_all(root, plan.claims, plan.corpus, terminal.say)
    except UserError as error:
        _close_with(root, f"{error}\n")
        return EXIT_FAILED
    checked.write(root / paths.REPRODUCTION_JSON)
    write_atomically(root / paths.REPRODUCTION, template("reproduction.md.jinja").render(report=checked))
    return 0


def conclude_claims(root: Path, plan: Plan) -> int:
    from samestep.claims.verdicts import Reproduction
    from samestep.report.claims import summary

    checked = Reproduction.read(root / paths.REPRODUCTION_JSON)
    _close_with(root, summary(checked))
    return EXIT_FAILED if checked.outcome == "fail" or (plan.strict and checked.outcome != "pass") else 0


def _records(root: Path, case: Case) -> dict[str, Record]:
    return {side.name: Record.read(root / paths.RECORD.format(run=case.run_id(side))) for side in case.sides}


def _shelves(root: Path, case: Case) -> dict[str, Shelf]:
    damage = json.loads((root / paths.UNFETCHED).read_bytes())["damage"]
    return {
        side.name: fetch.read_shelf(root, case.run_id(side), damage) for side in case.sides if case.baseline
    }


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
