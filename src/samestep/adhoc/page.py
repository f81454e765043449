"""The report's page for one comparison of two commands."""

import dataclasses
import os
import shlex
from pathlib import Path
from typing import Any

from samestep.adhoc.comparison import Comparison, case_of
from samestep.judge.code import code_changes
from samestep.judge.pair import CANDIDATE
from samestep.judge.report import Report, make_report
from samestep.judge.standalone import of_checks
from samestep.records.models import Record
from samestep.report.page import to_page
from samestep.report.sections import sections
from samestep.run.job import Job
from samestep.run.privacy import Scrubber
from samestep.verify.models import CaseVerdict, SideVerdict

# The page shows the end of a failed run's log by itself.
_QUOTE_A_LOG = ("reference_failed", "run_failed")


def page_of(report: Report) -> bytes:
    return to_page(report, sections(report)).encode(errors="backslashreplace")


def of_comparison(result: Comparison, jobs: list[Job], root: Path, flags: list[str]) -> Report:
    """`flags` are those that `samestep compare` needs to repeat it."""
    old, new = (_record(*each, root) for each in zip((result.reference, result.candidate), jobs, strict=True))
    reference = _side("reference", old, outcome=of_checks(any_missing=old.status != "ok"))
    numerics = result.numerics
    has_failed = (old.status, new.status) != ("ok", "ok")
    if has_failed and numerics and numerics.verdict == "inconclusive" and numerics.reason in _QUOTE_A_LOG:
        numerics = numerics.model_copy(update={"details": []})
    candidate = _side(
        CANDIDATE, new, outcome=result.outcome(), against_reference=numerics, speed=result.speed
    )
    return _report("compare", [reference, candidate], result, jobs, root, flags)


def of_resumption(result: Comparison, jobs: list[Job], root: Path, flags: list[str]) -> Report:
    """`jobs` are the one that goes through, and the one that resumes."""
    record = _record(result.reference, jobs[0], root)
    side = _side("run", record, outcome=result.outcome(), other_checks={"resume": result.numerics})
    return _report("resume", [side], result, jobs, root, flags)


def _report(
    name: str, sides: list[SideVerdict], result: Comparison, jobs: list[Job], root: Path, flags: list[str]
) -> Report:
    verdict = CaseVerdict(suite=name, name="default", variables={}, outcome=result.outcome(), sides=sides)
    case = dataclasses.replace(case_of(jobs, jobs[0].steps), suite=name, name="default")
    scrubbers = [_scrubber(job, root) for job in jobs]
    words = [*(each.command() for each in scrubbers), *map(scrubbers[0].text, flags)]
    return make_report(
        [(case, verdict)],
        config_file="",
        command=shlex.join(["samestep", name, *words]),
        selection=None,
        strict=True,
        code_changes=code_changes(root, [(case, verdict)]) if sides[1:] else [],
    )


def _side(name: str, record: Record, **fields: Any) -> SideVerdict:
    absent = {"against_reference": None, "against_baseline": None, "baseline": None}
    return SideVerdict(name=name, record=record, **(absent | fields))


def _record(record: Record | None, job: Job, root: Path) -> Record:
    """A command that is only timed has no record, and one that only infers has not failed by not training."""
    if not record:
        return Record(command=_scrubber(job, root).command(), status="ok", started_at="", steps=0)
    return record.model_copy(update={"status": "ok", "cause": ""}) if record.status == "empty" else record


def _scrubber(job: Job, root: Path) -> Scrubber:
    return Scrubber(job, root, os.environ | job.env)
