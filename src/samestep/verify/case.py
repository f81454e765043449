"""Judges each side of a case against its reference and its baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from samestep.config.cases import REFERENCE, Case, Side
from samestep.records.models import Record
from samestep.verify.models import CaseVerdict, Check, Outcome, Reason, SideVerdict, UsedBaseline, worst
from samestep.verify.numerics import compare


@dataclass(frozen=True)
class Shelf:
    """A side's baselines, one for each numeric fingerprint, and what is wrong with the unreadable ones."""

    baselines: list[UsedBaseline] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Remedies:
    """The commands that make a baseline, and that replace one."""

    make: str
    accept: str


def judge(
    case: Case, records: Mapping[str, Record], shelves: Mapping[str, Shelf], remedies: Remedies
) -> CaseVerdict:
    sides = []
    for side in case.sides:
        record = records[side.name]
        reference = None if side.name == REFERENCE else _against_reference(side, records[REFERENCE], record)
        baseline, used = (
            _against_baseline(record, shelves[side.name], remedies) if case.baseline else (None, None)
        )
        outcomes = [check.outcome for check in (reference, baseline) if check]
        # A reference without a baseline has no check of its own. Its candidates' checks judge the case.
        outcomes.append("pass" if record.status == "ok" else "fail")
        sides.append(
            SideVerdict(
                name=side.name,
                outcome=worst(outcomes),
                against_reference=reference,
                against_baseline=baseline,
                record=record,
                baseline=used,
            )
        )
    outcome = worst(side.outcome for side in sides)
    return CaseVerdict(
        suite=case.suite, name=case.name, variables=case.variables, outcome=outcome, sides=sides
    )


def _against_reference(side: Side, reference: Record, record: Record) -> Check:
    if record.status != "ok":
        return _RUN_FAILED
    if reference.status != "ok":
        return _inconclusive("reference_failed", "not compared with the reference, whose run failed")
    check = compare(reference, record, "the reference", side.tolerance)
    if check.verdict == "diverged" and side.numerics == "equivalent" and side.tolerance is None:
        where = f"from step {check.step}" if check.step else "in its final state"
        advice = f"Losses are within {check.largest_difference:.1e}. If that is rounding, set `tolerance`."
        return check.model_copy(
            update={
                "verdict": "inconclusive",
                "reason": "no_tolerance",
                "summary": f"differs from the reference {where}, and has no tolerance to judge that by",
                "details": [*check.details, advice],
            }
        )
    return check


def _against_baseline(record: Record, shelf: Shelf, remedies: Remedies) -> tuple[Check, UsedBaseline | None]:
    # Whatever its fingerprint: damage must not wait for the one machine that would notice.
    if shelf.damage:
        return _inconclusive("baseline_damaged", "has a damaged baseline", shelf.damage, outcome="fail"), None
    if record.status != "ok" or record.fingerprint is None:
        return _RUN_FAILED, None
    if not shelf.baselines:
        return _inconclusive("baseline_missing", "has no baseline", remedy=remedies.make), None
    distances = [
        (record.fingerprint.differences(baseline.record.fingerprint), baseline)
        for baseline in shelf.baselines
        if baseline.record.fingerprint
    ]
    differences, nearest = min(distances, key=lambda pair: len(pair[0]))
    if differences:
        details = [f"The nearest baseline had {', '.join(differences)}."]
        summary = "is not comparable with its baseline, which has another numeric fingerprint"
        return _inconclusive("baseline_not_comparable", summary, details, remedies.make), None
    check = compare(nearest.record, record, "its baseline")
    return check if check.outcome == "pass" else check.model_copy(update={"remedy": remedies.accept}), nearest


def _inconclusive(
    reason: Reason,
    summary: str,
    details: list[str] | None = None,
    remedy: str | None = None,
    outcome: Outcome = "inconclusive",
) -> Check:
    return Check(
        verdict="inconclusive",
        outcome=outcome,
        reason=reason,
        summary=summary,
        details=details or [],
        remedy=remedy,
    )


_RUN_FAILED = _inconclusive("run_failed", "not compared, because the run failed", outcome="fail")
