"""Extracts a case's records, traces the sides that need it, and judges the numbers."""

import json
from pathlib import Path
from typing import Any

from samestep.baselines import fetch, history
from samestep.common import paths
from samestep.config.cases import REFERENCE, Case, Side
from samestep.measure.tracing import Tracing
from samestep.pipeline import proofs, runs
from samestep.pipeline.plan import Plan
from samestep.pipeline.traces import tracing_of
from samestep.records.extract import extract
from samestep.records.fingerprint import Fingerprint
from samestep.records.models import Record
from samestep.verify.case import CaseTraces, judge
from samestep.verify.models import CaseVerdict
from samestep.verify.numerics import needs_traces
from samestep.verify.shelf import Shelf


def verify_case(root: Path, plan: Plan, case_id: str) -> None:
    case, output = plan.cases[case_id], paths.VERDICT.format(case=case_id)
    made = {side.name: runs.read(root, case.run_id(side)) for side in case.sides if side.is_run}
    records = extract_records(root, case, made)
    verdict = judge_case(root, plan, case, records, tracing_of(root, case_id, records))
    verdict.write(root / output)
    # What stood in the way of these may be gone next time.
    if not any(
        check.reason in ("baseline_damaged", "not_traceable")
        for side in verdict.sides
        for check in side.checks()
    ):
        proofs.keep(root, proofs.of_verdict(root, plan, case), [output])


def extract_records(root: Path, case: Case, made: dict[str, Any]) -> dict[str, Record]:
    records = {side.name: _extract(root, case, side, made.get(side.name)) for side in case.sides}
    for side in case.sides:
        records[side.name].write(root / paths.RECORD.format(run=case.run_id(side)))
    return records


def _extract(root: Path, case: Case, side: Side, run: dict[str, Any] | None) -> Record:
    job, record = side.job, None
    if run := runs.unmade(job, "skipped", side.skip) if side.skip else run:
        record = extract(run, job.steps, job.timed, case.warmup, side.samples_per_step)
        record = record.model_copy(update={"revision": job.revision})
    if side.log or not record:
        from samestep.records.extract_log import extract_log  # It imports numpy.

        return extract_log(root, side, case.warmup, record, paths.RUN_LOG.format(run=case.run_id(side)))
    return record


def judge_case(
    root: Path, plan: Plan, case: Case, records: dict[str, Record], tracing: Tracing
) -> CaseVerdict:
    damage = json.loads((root / paths.UNFETCHED).read_bytes())["damage"]
    shelves = {
        side.name: _shelf(root, plan, case, side, records, damage)
        for side in case.sides
        if case.has_baseline(side)
    }
    traces = CaseTraces()
    for side in case.sides:
        record, shelf, named = records[side.name], shelves.get(side.name, Shelf()), (side.name, side.job)
        if not side.tolerance and needs_traces(records[REFERENCE], record):
            traces.against_reference[side.name] = tracing.between((REFERENCE, case.sides[0].job), named)
        baseline = shelf.nearest(record)
        if baseline and baseline.path in shelf.traces and needs_traces(baseline.record, record):
            traces.against_baseline[side.name] = tracing.against(shelf.traces[baseline.path], named)
    return judge(case, records, shelves, traces, plan.remedies)


def _shelf(
    root: Path, plan: Plan, case: Case, side: Side, records: dict[str, Record], damage: dict[str, str]
) -> Shelf:
    home = root / plan.baselines_from
    shelf = fetch.read_shelf(home, case.run_id(side), damage)
    if revision := records[REFERENCE].revision:
        reasoned = [each.path for each in shelf.baselines if each.reason]
        shelf.spent.update(history.had_by(root, revision, home, case.id, reasoned))
    # A run that ran out of memory left no fingerprint.
    smaller = side.smaller if records[side.name].status == "out_of_memory" else None
    here = runs.read(root, smaller)["fingerprint"] if smaller else None
    return shelf.without_roomier(Fingerprint.model_validate(here)) if here else shelf
