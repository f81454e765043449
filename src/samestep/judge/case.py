"""Judges each obligation of a case, and gathers the results into its verdict."""

from collections.abc import Mapping

from samestep.config.cases import Case, Remedies, Side
from samestep.judge.comparisons import compare
from samestep.judge.evidence import Evidence
from samestep.judge.obligations import Obligation, obligations
from samestep.judge.outcomes import outcome, waiver_for
from samestep.judge.plan.numerics import UNREPEATABLE
from samestep.judge.speed import despite_divergence
from samestep.records.measurement import Measurement
from samestep.verify.baselines import SideBaselines, Waiver
from samestep.verify.models import CaseVerdict, Check, Finding, SideVerdict, UsedBaseline, unknown
from samestep.verify.outcome import worst
from samestep.verify.speed.models import SpeedCheck, SpeedFinding

_NO_EVIDENCE = unknown("no_evidence", "cannot be judged: the evidence is missing")
_NOT_TO_ACCEPT = (*UNREPEATABLE, "run_failed", "no_room", "no_evidence", "write_refused")


def judge(case: Case, evidence: Evidence, remedies: Remedies | None = None) -> CaseVerdict:
    sides = [_judge_side(case, side, evidence, remedies or Remedies()) for side in case.sides]
    verdict = CaseVerdict(
        suite=case.suite, name=case.name, variables=case.variables, outcome="fail", sides=sides
    )
    return with_speed(case, verdict, evidence.measurements)


def with_speed(case: Case, verdict: CaseVerdict, measurements: Mapping[str, Measurement]) -> CaseVerdict:
    """Judges the speed obligations by these measurements, and gives each side and the case its outcome."""
    evidence, sides = Evidence(verdict.records(), measurements=measurements), []
    for side, judged in zip(case.sides, verdict.sides, strict=True):
        outcomes, speed = [check.outcome for check in judged.checks()], None
        own = [each for each in obligations(case) if each.side is side and each.kind in ("run", "speed")]
        for each in own:
            found = compare(each, evidence)
            if isinstance(found, SpeedFinding):
                found = despite_divergence(found) if judged.has_diverged else found
                speed = SpeedCheck(**dict(found), outcome=outcome(each, found))
            outcomes.append(outcome(each, found))
        sides.append(judged.model_copy(update={"speed": speed, "outcome": worst(outcomes)}))
    return verdict.model_copy(update={"sides": sides, "outcome": worst(side.outcome for side in sides)})


def _judge_side(case: Case, side: Side, evidence: Evidence, remedies: Remedies) -> SideVerdict:
    record, stored = evidence.record(side.name), evidence.baselines.get(side.name, SideBaselines())
    baseline, run = stored.current.nearest(record), compare(Obligation("run", case, side), evidence)
    checks: dict[str, Check] = {}
    waivers: list[Waiver] = []
    for obligation in (each for each in obligations(case) if each.side is side):
        if isinstance(found := compare(obligation, evidence) or _NO_EVIDENCE, Finding):
            checks[obligation.kind] = check = _check(obligation, found, waivers, remedies)
            if obligation.kind == "baseline" and baseline and _matches(side, check):
                waivers = [each for each in stored.waivers if each.to_digest == baseline.digest]
    return SideVerdict(
        name=side.name,
        outcome="fail",  # Until `with_speed` has seen every obligation.
        against_reference=checks.pop("reference", None),
        against_baseline=checks.pop("baseline", None),
        against_eager=checks.pop("eager", None),
        other_checks=checks,
        record=record,
        baseline=baseline and UsedBaseline(**dict(baseline)),
        ends_sweep=run == "ends_sweep",
        disturbed=run == "disturbed",
    )


def _matches(side: Side, against_baseline: Check) -> bool:
    """A side that must be identical matches its baseline only bit for bit, on the same fingerprint."""
    may_round = side.numerics == "equivalent" or against_baseline.other_fingerprint
    return against_baseline.passes_so_far and (may_round or against_baseline.verdict != "equivalent")


def _check(obligation: Obligation, found: Finding, waivers: list[Waiver], remedies: Remedies) -> Check:
    check = Check(**dict(found), outcome=outcome(obligation, found, waivers), tolerance=obligation.tolerance)
    if waiver := waiver_for(obligation, found, waivers):
        summary = f"{found.summary}, and matches a baseline that was accepted: {waiver.reason}"
        return check.model_copy(update={"reason": "accepted", "summary": summary})
    return check.model_copy(update={"remedy": _remedy(obligation, check, remedies)})


def _remedy(obligation: Obligation, check: Check, remedies: Remedies) -> str | None:
    has_baseline = obligation.case.has_baseline(obligation.side)
    if check.outcome == "pass" or check.reason in _NOT_TO_ACCEPT or not has_baseline:
        return None
    if obligation.kind in ("baseline", "work"):
        by_reason = {
            "baseline_missing": remedies.make,
            "baseline_incomplete": remedies.make,
            "baseline_damaged": None,
        }
        return by_reason.get(check.reason, remedies.accept)
    is_waivable = obligation.revision and (obligation.kind == "base" or check.outcome == "fail")
    return remedies.accept if is_waivable else None
