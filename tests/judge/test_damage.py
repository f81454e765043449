"""Worse evidence never improves an outcome: each kind of evidence is deleted, cut short and damaged."""

import dataclasses
import math

import pytest
from doubles import double, widened
from hypothesis import given, settings
from hypothesis import strategies as st
from records import measurement, record, stored
from traces import LOSSES, trace

from samestep.config.cases import Case, Side, Speed
from samestep.judge.case import judge
from samestep.judge.evidence import Evidence
from samestep.logs.terms import Precision
from samestep.records.double import Failure as NoDouble
from samestep.records.measurement import Failure
from samestep.records.models import Digests, Logged, Served
from samestep.records.trace import Obstacle, TracePair
from samestep.run.job import Job
from samestep.verify.baselines import Baselines, SideBaselines, Waiver
from samestep.verify.outcome import gravity

FAILED = (
    "crashed",
    "timeout",
    "short",
    "nonfinite",
    "untrained",
    "unobserved",
    "misplaced",
    "cancelled",
    "unreadable",
)
NO_TRACE = Obstacle(reason="not_traceable", summary="failed")


def logged(losses):
    log = Logged(format="csv", places=[(None, step) for step in range(1, 7)], precision=Precision(4, 5))
    return record(losses, log=log, fingerprint=None, digests={})


def served(error, sample):
    times = {name: 1.0 for name in Served.model_fields if name.endswith(("latency", "time"))}
    fields = {
        "batch_size": 1,
        "compile": False,
        "rate": None,
        "requests": 2,
        "throughput": 1,
        "gpu_util": None,
    }
    run = Served(**times, **fields, output_error=error, output_rounding=1e-6, output_sample=sample)
    return record([], step_is="process", served=[run])


def further_runs(scale, rounding):
    """In float64, where the candidate's gradients are `rounding` from the ordinary run's. Or in open loop."""
    if rounding:
        return TracePair(widened=(widened(), widened(double(gradient_scale=scale), gradients=rounding)))
    return TracePair(expected=trace(), actual=trace(gradient_scale=scale + 1e-7))


@st.composite
def cases(draw):
    """A case with any mix of checks, and whole evidence on which each of them may pass or fail."""

    def either(*values):
        return draw(st.sampled_from(values))

    def run():
        if kind == "serving":
            return served(either(0, 0, 0.5), either([3, 4], [3, 4], [3, 9]))
        losses = either(LOSSES, LOSSES, [*LOSSES[:-1], 1.1])
        return logged(losses) if kind == "log" else record(losses, weights=either("a", "a", "b"))

    kind = either("trained", "trained", "log", "serving", "sweep")
    trains = kind != "serving"
    job = Job([], 6, serving=not trains, step="optimizer" if trains else "process")
    smaller, revision = "s/smaller/side" if kind == "sweep" else None, either(None, "old") if trains else None
    new = Side(
        "new",
        job,
        numerics=either("equivalent", "identical") if trains else "equivalent",
        speed=either(None, Speed(at_least=1)) if trains else None,
        base=either(None, "base") if trains else None,
        smaller=smaller,
    )
    reference = Side("reference", dataclasses.replace(job, revision=revision), rev=revision, smaller=smaller)
    case = Case("s", "c", {}, [reference, new], 1, trains and either(True, False))
    records = {
        name: record(status="out_of_memory") if smaller and either(True, False) else run()
        for name in ("reference", "new")
    }
    waivers = [
        Waiver(reason="meant", from_digest=each, to_digest="0") for each in either([], ["old", "base"])
    ]
    baselines = {
        name: SideBaselines(current=stored(run()), on_base=stored(run()), waivers=waivers) for name in records
    }
    keys = [f"{name}/{each}" for name in records for each in ("reference", "baseline", "base")]
    traces = {key: further_runs(either(1 + 1e-12, 1.5), either(None, 1e-7, 1e-2)) for key in keys}
    speeds = {"new": measurement([either(1.2, 0.8)] * 6)}
    return case, Evidence(records, baselines, traces if trains else {}, speeds)


def changed(model, **update):
    return model.model_copy(update=update)


def shortened(run):
    log = run.log and changed(run.log, places=run.log.places[:3])
    return changed(run, losses=run.losses[:3], steps=3, log=log) if run.losses else None


def in_float64(side, **update):
    def harm(pair):
        sides = [changed(each, **update) if i == side else each for i, each in enumerate(pair.widened or ())]
        return changed(pair, widened=tuple(sides) or None)

    return harm


def in_both(harm):
    return lambda own: changed(own, current=harm(own.current), on_base=harm(own.on_base))


# Damage that shows can never lift an outcome. Evidence that is merely absent can turn a failure into a doubt.
SHOWS = {
    ("records", "deleted"): lambda run: None,
    ("records", "losses cut"): lambda run: changed(run, losses=run.losses[:-1]) if run.losses else None,
    ("records", "no digests"): lambda run: (
        changed(run, digests=Digests()) if run.losses and not run.log else None
    ),
    ("records", "NaN"): lambda run: (
        changed(run, losses=[*run.losses[:-1], math.nan]) if run.digests.weights and run.losses else None
    ),
    **{("records", status): lambda run, status=status: changed(run, status=status) for status in FAILED},
    ("baselines", "unreadable"): in_both(lambda own: Baselines(damage=["junk"])),
    ("baselines", "one of several unreadable"): in_both(lambda own: changed(own, damage=["junk"])),
    ("baselines", "waivers lost"): lambda own: changed(own, waivers=[]),
    ("measurements", "crashed"): lambda own: changed(
        own, failure=Failure(side="candidate", status="crashed", cause="", log_tail=[])
    ),
}
ABSENT = {
    ("records", "ends early"): shortened,
    ("records", "no summary"): lambda run: changed(run, served=[]),
    ("records", "no outputs"): lambda run: changed(
        run, served=[changed(each, output_error=None, output_sample=[]) for each in run.served]
    ),
    ("records", "repeats stray"): lambda run: changed(run, repeat_difference=0.5),
    ("baselines", "not fetched"): lambda own: None,
    ("baselines", "deleted"): lambda own: changed(own, current=Baselines()),
    ("traces", "deleted"): lambda pair: None,
    ("traces", "failed"): lambda pair: changed(pair, actual=NO_TRACE),
    ("traces", "cut short"): lambda pair: changed(pair, actual=trace(3)),
    ("traces", "not calibrated"): lambda pair: changed(pair, expected=trace(noise=None)),
    **{
        ("traces", f"{name} on side {side}"): in_float64(side, **update)
        for side in (0, 1)
        for name, update in {
            "float64 failed": {"double": NoDouble(cause="crashed")},
            "float64 cut short": {"double": double(3)},
            "no rounding": {"first_step": None, "driven": None},
            "driven run failed": {"driven": NoDouble(cause="crashed")},
        }.items()
    },
    ("measurements", "deleted"): lambda own: None,
    ("measurements", "cut short"): lambda own: changed(own, pairs=own.pairs[:2]),
    ("measurements", "disturbed"): lambda own: changed(
        own, pairs=[dataclasses.replace(each, neighbours=1) for each in own.pairs]
    ),
}


def outcomes(case, evidence, part, harm):
    """Before the harm, and after it was done to each item of that part in turn."""
    items, after = getattr(evidence, part), []
    for key, item in items.items():
        harmed = {name: each for name, each in (items | {key: harm(item)}).items() if each is not None}
        after.append(judge(case, dataclasses.replace(evidence, **{part: harmed})).outcome)
    return judge(case, evidence).outcome, after


@pytest.mark.parametrize(("part", "how"), SHOWS)
@settings(max_examples=40)
@given(cases())
def test_damage_never_lifts_an_outcome(part, how, drawn):
    before, after = outcomes(*drawn, part, SHOWS[part, how])
    assert min(map(gravity, after), default=3) >= gravity(before)


@pytest.mark.parametrize(("part", "how"), ABSENT)
@settings(max_examples=40)
@given(cases())
def test_less_evidence_never_makes_a_pass(part, how, drawn):
    case, evidence = drawn
    before, after = outcomes(case, evidence, part, ABSENT[part, how])
    # To give up the baseline of a size that no longer fits is the documented way to accept that.
    gave_up = how == "deleted" and part == "baselines" and case.sides[0].smaller
    assert gave_up or min(map(gravity, after), default=3) >= min(gravity(before), gravity("inconclusive"))
