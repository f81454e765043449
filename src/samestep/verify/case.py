"""Judges each side of a case against its reference and its baseline."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from samestep.config.cases import REFERENCE, Case, Side
from samestep.records.models import STATUS_WORDS, Record
from samestep.records.trace import TracePair
from samestep.verify import losses, serving
from samestep.verify.curves import compare_records
from samestep.verify.models import CaseVerdict, Check, Reason, SideVerdict, UsedBaseline
from samestep.verify.numerics import NO_TRACE, decide
from samestep.verify.openloop.calibration import MAKE_IT_DETERMINISTIC
from samestep.verify.outcome import Outcome, Remedies, worst
from samestep.verify.shelf import Shelf

_ROUNDED_LOSS = 1e-5


@dataclass(frozen=True)
class CaseTraces:
    """By side, for the comparisons that need them."""

    against_reference: dict[str, TracePair] = field(default_factory=dict)
    against_baseline: dict[str, TracePair] = field(default_factory=dict)


def judge(
    case: Case,
    records: Mapping[str, Record],
    shelves: Mapping[str, Shelf],
    traces: CaseTraces,
    remedies: Remedies,
) -> CaseVerdict:
    sides = [_judge_side(case, side, records, shelves, traces, remedies) for side in case.sides]
    outcome = worst(side.outcome for side in sides)
    return CaseVerdict(
        suite=case.suite, name=case.name, variables=case.variables, outcome=outcome, sides=sides
    )


def _judge_side(
    case: Case,
    side: Side,
    records: Mapping[str, Record],
    shelves: Mapping[str, Shelf],
    traces: CaseTraces,
    remedies: Remedies,
) -> SideVerdict:
    record, other = records[side.name], records[REFERENCE]
    reference = baseline = eager = used = None
    ends_sweep = bool(side.smaller and not side.skip and record.status in ("out_of_memory", "skipped"))
    compared = not (ends_sweep or side.skip)
    if ends_sweep and other.status == "ok":
        summary = "has no memory for a size that the reference runs"
        reference = _inconclusive("no_room", summary, outcome="fail" if side.speed else "inconclusive")
    elif compared and side.name != REFERENCE and (record.step_is == "optimizer" or side.job.serving):
        reference = _against_reference(side, other, record, traces.against_reference.get(side.name))
        reference = _unless_repeats_differ(reference, [other, record], other, side.tolerance)
    if compared and case.has_baseline(side):
        shelf, pair = shelves[side.name], traces.against_baseline.get(side.name)
        baseline, used = _against_baseline(case, record, shelf, pair, remedies), shelf.nearest(record)
        if used:
            baseline = _unless_repeats_differ(baseline, [record], used.record, None)
        if (
            used
            and reference
            and other.revision
            and (reference.outcome, baseline.outcome) == ("fail", "pass")
        ):
            holds = used.path not in shelf.spent and _is_close_enough(side, record, used, baseline)
            reference = _accepted(reference, used.reason if holds else None, remedies)
    elif ends_sweep and record.status == "out_of_memory" and side.name in shelves:
        baseline = _outgrown(shelves[side.name])
    if record.served:
        eager = serving.against_eager(record.served, side.tolerance or case.tolerance)
    disturbed = case.measures and record.is_disturbed
    outcomes = [check.outcome for check in (reference, baseline, eager) if check]
    # A reference without a baseline has no check of its own. Its candidates' checks judge the case.
    outcomes.append("pass" if record.status == "ok" or not compared else "fail")
    outcomes.append("inconclusive" if side.skip or disturbed else "pass")
    return SideVerdict(
        name=side.name,
        outcome=worst(outcomes),
        against_reference=reference,
        against_baseline=baseline,
        against_eager=eager,
        record=record,
        baseline=used,
        ends_sweep=ends_sweep,
        disturbed=disturbed,
    )


def _unless_repeats_differ(
    check: Check, records: list[Record], expected: Record, tolerance: float | None
) -> Check:
    """The check is of the first runs. It stands for the repeats only if they are about as close."""
    apart = [each.repeat_difference for each in records if each.repeat_difference is not None]
    if check.outcome != "pass" or not apart:
        return check
    limit = tolerance or max(10 * (check.largest_difference or 0), _ROUNDED_LOSS)
    # Close losses can hide a bug, so they count only where other bits are to be expected.
    rounds_freely = expected.repeat_difference is not None or any(
        each.fingerprint and each.fingerprint.gpu for each in records
    )
    if max(apart) <= limit and (tolerance or (rounds_freely and check.verdict != "identical")):
        return check
    how = f"losses {max(apart):.1e} apart" if max(apart) else "the same losses but another final state"
    summary = f"cannot be judged: repeats of one command gave other numbers, with {how}"
    return _inconclusive("nondeterministic", summary, [MAKE_IT_DETERMINISTIC])


def _against_reference(side: Side, reference: Record, record: Record, traces: TracePair | None) -> Check:
    if record.status != "ok":
        return _RUN_FAILED
    if reference.status != "ok":
        return _inconclusive(
            "reference_failed", f"not compared with the reference, which {STATUS_WORDS[reference.status]}"
        )
    if record.served:
        return serving.against_reference(reference.served, record.served, side.tolerance)
    if reference.log or record.log:
        return compare_records(reference, record, "the reference", side.tolerance)
    if side.tolerance:
        return losses.compare(reference, record, "the reference", side.tolerance)
    check = decide(reference, record, "the reference", traces, side.numerics)
    if check.reason != "beyond_rounding":
        return check
    job = side.job
    words = [
        "samestep",
        "compare",
        reference.command,
        record.command,
        "--only",
        "numerics",
        f"--steps={job.steps}",
    ]
    words += [f"--seed={job.seed}"] * (job.seed is not None) + ["--deterministic"] * job.deterministic
    return check.model_copy(update={"repeat": shlex.join(words + ["--no-dropout"] * (not job.dropout))})


def _is_close_enough(side: Side, record: Record, used: UsedBaseline, passed: Check) -> bool:
    """A side that must be identical must be so to its baseline, where bits can be compared."""
    has_bits = not (side.tolerance or record.log or used.differences(record))
    return passed.verdict == "identical" or not (side.numerics == "identical" and has_bits)


def _accepted(failed: Check, reason: str | None, remedies: Remedies) -> Check:
    """An intended change differs from an older revision. Its baseline says that it was intended."""
    if not reason:
        return failed.model_copy(update={"remedy": remedies.accept})
    summary = f"{failed.summary}, and matches a baseline that was accepted: {reason}"
    return failed.model_copy(update={"outcome": "pass", "reason": "accepted", "summary": summary})


def _outgrown(shelf: Shelf) -> Check | None:
    if not shelf.baselines:
        return None
    command = shlex.join(["git", "rm", *(f"{each.path}.dvc" for each in shelf.baselines)])
    summary = "has no memory for a size that its baseline ran"
    return _inconclusive("no_room", summary, [f"If that is intended: {command}"])


def _against_baseline(
    case: Case, record: Record, shelf: Shelf, traces: TracePair | None, remedies: Remedies
) -> Check:
    # Whatever its fingerprint: damage must not wait for the one machine that would notice.
    if shelf.damage:
        return _inconclusive(
            "baseline_damaged", "has a baseline that is damaged or out of reach", shelf.damage, outcome="fail"
        )
    if record.status != "ok":
        return _RUN_FAILED
    if not (baseline := shelf.nearest(record)):
        return _inconclusive("baseline_missing", "has no baseline", remedy=remedies.make)
    if record.log or baseline.record.log:
        check = compare_records(baseline.record, record, "its baseline", case.tolerance)
        return check if check.outcome == "pass" else check.model_copy(update={"remedy": remedies.accept})
    differences = baseline.differences(record)
    traces = traces or TracePair(expected=NO_TRACE, actual=NO_TRACE)
    check = decide(
        baseline.record, record, "its baseline", traces, "equivalent" if differences else case.numerics
    )
    if check.outcome == "inconclusive" and differences:
        details = [*check.details, f"The baseline had {', '.join(differences)}."]
        return check.model_copy(update={"details": details, "remedy": remedies.make})
    hopeless = check.reason in ("unseeded", "nondeterministic")
    return (
        check if check.outcome == "pass" or hopeless else check.model_copy(update={"remedy": remedies.accept})
    )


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
