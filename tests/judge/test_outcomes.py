"""The table of outcomes, waivers, and the rule that promotes baselines."""

import dataclasses
import itertools
from typing import get_args

import pytest
from records import REMEDIES, record, stored, verdict
from traces import LOSSES, Script, baseline_of, compared

from samestep.config.cases import Case, Side, Speed
from samestep.judge.case import judge
from samestep.judge.comparisons import RunFinding
from samestep.judge.evidence import Evidence
from samestep.judge.obligations import Kind, Obligation, obligations
from samestep.judge.outcomes import outcome
from samestep.judge.pair import judge_pair
from samestep.judge.promotion import allowed, changes
from samestep.run.job import Job
from samestep.verify.baselines import Baselines, SideBaselines, Waiver
from samestep.verify.models import Finding, Reason

JOB = Job([], 3)
PLAIN = Case("s", "c", {}, [Side("reference", JOB), Side("new", JOB)], 1, False)
ROUNDED = compared(Script(), Script(rounding=2e-7), 0)[1:]
OLD, NEW = record([3.0, 2.5, 1.0], revision="old"), record()


def test_only_agreement_passes_whatever_the_kind_and_the_reason():
    for kind, reason in itertools.product(get_args(Kind), get_args(Reason)):
        obligation = Obligation(kind, PLAIN, PLAIN.sides[1])
        found = {
            each: outcome(obligation, Finding(verdict=each, reason=reason, summary=""))
            for each in ("diverged", "inconclusive")
        }
        assert found["diverged"] == "fail"
        assert found["inconclusive"] in ("inconclusive", "fail")
        assert outcome(obligation, None) == "inconclusive"


def test_a_run_alone_never_passes():
    alone = dataclasses.replace(PLAIN, sides=PLAIN.sides[:1])
    [obligation] = obligations(alone)
    outcomes = {found: outcome(obligation, found) for found in get_args(RunFinding)}
    assert outcomes == {
        "ran": "measured",
        "ends_sweep": "measured",
        "skipped": "inconclusive",
        "disturbed": "inconclusive",
        "failed": "fail",
    }
    assert judge(alone, Evidence({"reference": record()})).outcome == "measured"


def test_an_obligation_without_evidence_is_inconclusive():
    case = dataclasses.replace(PLAIN, baseline=True, sides=[PLAIN.sides[0], Side("new", JOB, speed=Speed())])
    side = judge(case, Evidence({"reference": record(), "new": record()})).sides[1]
    assert (side.against_baseline.reason, side.speed.outcome, side.outcome) == (
        "no_evidence",
        "inconclusive",
        "inconclusive",
    )


def against_revision(baseline, waivers=(), old=OLD, new=NEW, traces=None, held=(), **side):
    sides = [Side("reference", Job([], 3, revision="old"), rev="v1"), Side("new", JOB, **side)]
    own = SideBaselines(current=stored(baseline, traces=held), waivers=[*waivers])
    return judge(
        Case("s", "c", {}, sides, 1, True),
        Evidence({"reference": old, "new": new}, {"new": own}, traces or {}),
        REMEDIES,
    )


@pytest.mark.parametrize(
    ("baseline", "start", "end", "expected"),
    [
        (NEW, "old", "0", "pass"),
        (NEW, "another commit", "0", "fail"),
        (NEW, "old", "another baseline", "fail"),
        (record([3.0, 2.2, 1.0]), "old", "0", "fail"),
    ],
)
def test_a_waiver_accepts_one_change_of_one_baseline(baseline, start, end, expected):
    judged = against_revision(
        baseline, [Waiver(reason="meant", from_digest=start, to_digest=end)], tolerance=1e-3
    )
    assert judged.sides[1].against_reference.outcome == expected


@pytest.mark.parametrize(("demand", "expected"), [("identical", "fail"), ("equivalent", "pass")])
def test_a_waiver_does_not_excuse_other_bits_than_its_baselines(demand, expected):
    traces = dict(zip(("reference", "new"), compared(Script(updates=2), Script(), 0)[1:], strict=True))
    held = baseline_of(Script(rounding=2e-7), 0).traces
    old, baseline, new = (record(LOSSES, weights=name) for name in "abc")
    waiver = Waiver(reason="meant", from_digest="old", to_digest="0")
    assert against_revision(baseline, [waiver], old, new, traces, held, numerics=demand).outcome == expected


def test_a_difference_from_a_revision_takes_a_reason_that_was_meant_for_its_suite():
    judged = against_revision(NEW, tolerance=1e-3)
    [meant], [other] = (changes(judged, {}, may_waive) for may_waive in (True, False))
    assert (meant.action, meant.outdates_others, other.action) == ("replace", False, "keep")


def test_an_inconclusive_run_on_a_new_fingerprint_takes_a_reason_and_keeps_the_other_baselines():
    planned = [*changes(verdict(record(weights="other"), baselines=stored(record(torch="2.0"))), {})]
    assert (allowed(planned, None), allowed(planned, "new torch"), planned[0].outdates_others) == (
        False,
        True,
        False,
    )


def swept(baselines=None, smaller=None, **candidate):
    sides = [Side("reference", JOB, smaller="r"), Side("new", JOB, smaller="n", **candidate)]
    records = {"reference": record(), "new": record(status="out_of_memory")}
    own = dict.fromkeys(records, SideBaselines(current=baselines)) if baselines else {}
    evidence = Evidence(records, own, smaller={"new": smaller} if smaller else {})
    return judge(Case("s", "c", {}, sides, 1, bool(baselines)), evidence).sides[1]


@pytest.mark.parametrize(("speed", "expected"), [(None, "inconclusive"), (Speed(memory_mib=1), "fail")])
def test_a_candidate_that_needs_more_memory_than_its_reference_is_no_pass(speed, expected):
    assert swept(speed=speed).outcome == expected


@pytest.mark.parametrize(("share", "must_fit"), [(0.5, False), (0.99, True), (2, True)])
def test_a_baseline_from_a_machine_with_more_memory_need_not_fit(share, must_fit):
    there = record().fingerprint
    hardware = there.hardware.model_copy(update={"memory_bytes": int(there.memory * share)})
    here = record(fingerprint=there.model_copy(update={"hardware": hardware}))
    assert bool(swept(stored(record()), here).against_baseline) == must_fit


def test_a_damaged_baseline_fails_at_the_end_of_a_sweep_too():
    assert swept(Baselines(damage=["it is junk"])).against_baseline.outcome == "fail"


@pytest.mark.parametrize(("reference_strays", "expected"), [(None, "inconclusive"), (1e-7, "pass")])
def test_close_losses_excuse_a_repeat_only_where_bits_are_expected_to_vary(reference_strays, expected):
    old, new = (
        record(LOSSES, repeat_difference=reference_strays),
        record(LOSSES, weights="other", repeat_difference=0.0),
    )
    assert judge_pair(old, new, traces=ROUNDED).outcome == expected


@pytest.mark.parametrize(
    ("first", "old", "new", "expected"),
    [(3e-4, 3e-4, 3e-4, "pass"), (9e-4, None, 9e-4, "inconclusive"), (0, 9e-4, 9e-4, "inconclusive")],
)
def test_a_tolerance_holds_between_any_repeat_of_one_side_and_any_of_the_other(first, old, new, expected):
    pair = record(repeat_difference=old), record([3.0, 2.0, 1.0 + first], repeat_difference=new)
    assert judge_pair(*pair, tolerance=1e-3).outcome == expected
