"""Worse evidence never improves an outcome: each kind of evidence is deleted, cut short and damaged."""

import dataclasses
import math

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from records import measurement, record, stored
from traces import LOSSES, Script, baseline_of, until_known

from samestep.config.cases import Case, Side, Speed
from samestep.judge import comparisons
from samestep.judge.case import judge
from samestep.judge.evidence import Evidence
from samestep.judge.obligations import obligations
from samestep.judge.plan.traces import MissingError
from samestep.logs.terms import Precision
from samestep.records.measurement import Failure
from samestep.records.models import Digests, Logged, Served
from samestep.records.trace import Trace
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
LATE = [1] * 20 + [2] * 10
CHANGES = [
    {},
    {"rounding": 2e-7},
    {"rounding": 1e-2},
    {"gradients": 1.5},
    {"losses": [1, 1, 1, 1, 1, 1.1]},
    {"later": {"loss": LATE}},
    {"later": {"update": LATE}, "rounding": 2e-7},
    {"validation": 2.0},
    {"validation": None},
    {"steps": 20, "end": "stalled"},
    {"gradients": 1.5, "in_float64": {"buffer": 0.0, "gradients": 1.0}},
]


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


def with_traces(case, evidence, scripts):
    """Makes up the runs that the judge asks for and the evidence lacks."""
    traces = {name: [*evidence.traces.get(name, [])] for name in scripts}
    whole = dataclasses.replace(evidence, traces=traces)

    def find():
        for obligation in obligations(case):
            if wanted := comparisons.wanted(obligation, whole):
                raise MissingError(wanted)
        return whole

    return until_known(find, scripts, traces)


class Drawn(tuple):
    def __repr__(self):
        """The evidence follows from the scripts, and is too long to print."""
        return repr((self[0], self[2]))


def examples(count):
    return settings(max_examples=count, phases=[Phase.generate])


@st.composite
def cases(draw, kinds=("trained", "trained", "log", "serving", "sweep")):
    """A case with any mix of checks, and whole evidence on which each of them may pass or fail."""

    def either(*values):
        return draw(st.sampled_from(values))

    def script():
        return Script(**common | either({}, either(*CHANGES)))

    def run(own):
        if kind == "serving":
            return served(either(0, 0, 0.5), either([3, 4], [3, 4], [3, 9]))
        return logged(either(LOSSES, LOSSES, [*LOSSES[:-1], 1.1])) if kind == "log" else own.record()

    def baseline():
        own = script()
        return stored(run(own), traces=baseline_of(own, case.follow_seconds).traces)

    kind = either(*kinds)
    common = {"steps": 30, "validation": 1.0, "in_float64": either({}, {}, None)}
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
    case = Case("s", "c", {}, [reference, new], 1, trains and either(True, False), follow_seconds=math.inf)
    scripts = {name: script() for name in ("reference", "new")}
    records = {
        name: record(status="out_of_memory") if smaller and either(True, False) else run(own)
        for name, own in scripts.items()
    }
    waivers = [
        Waiver(reason="meant", from_digest=each, to_digest="0") for each in either([], ["old", "base"])
    ]
    baselines = {
        name: SideBaselines(current=baseline(), on_base=baseline(), waivers=waivers) for name in records
    }
    speeds = {"new": measurement([either(1.2, 0.8)] * 6)}
    return Drawn([case, with_traces(case, Evidence(records, baselines, {}, speeds), scripts), scripts])


def changed(model, **update):
    return model.model_copy(update=update)


def shortened(run):
    log = run.log and changed(run.log, places=run.log.places[:3])
    return changed(run, losses=run.losses[:3], steps=3, log=log) if run.losses else None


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
@examples(25)
@given(cases())
def test_damage_never_lifts_an_outcome(part, how, drawn):
    before, after = outcomes(*drawn[:2], part, SHOWS[part, how])
    assert min(map(gravity, after), default=3) >= gravity(before)


@pytest.mark.parametrize(("part", "how"), ABSENT)
@examples(25)
@given(cases())
def test_less_evidence_never_makes_a_pass(part, how, drawn):
    case, evidence, _ = drawn
    before, after = outcomes(case, evidence, part, ABSENT[part, how])
    # To give up the baseline of a size that no longer fits is the documented way to accept that.
    gave_up = how == "deleted" and part == "baselines" and case.sides[0].smaller
    assert gave_up or min(map(gravity, after), default=3) >= min(gravity(before), gravity("inconclusive"))


def part(name, harm):
    return lambda trace: changed(trace, **{name: getattr(trace, name) and harm(getattr(trace, name))})


def cut(course, end):
    edges, series = course.edges, {name: each[:8] for name, each in course.series.items()}
    return changed(
        course, end=end, steps=8, series=series, pauses=[], edges=edges if edges is None else edges[:8]
    )


def unseen(errors):
    return errors and changed(errors, overall=errors.overall * math.nan, by_tensor={})


OF_A_TRACE = {
    "deleted": lambda trace: None,
    "failed": lambda trace: Trace(spec=trace.spec, failure="it crashed"),
    "refused": lambda trace: changed(trace, refusal="it wrote a file"),
    **{f"no {name}": part(name, lambda _: None) for name in ("sketches", "double", "course", "distance")},
    "no ranks": part("sketches", lambda own: changed(own, ranks=[])),
    "no weights sketched": part(
        "sketches", lambda own: changed(own, ranks=[changed(each, weights={}) for each in own.ranks])
    ),
    "losses cut": part("sketches", lambda own: changed(own, losses=own.losses[:3])),
    "losses NaN": part("sketches", lambda own: changed(own, losses=own.losses * math.nan)),
    "float64 cut": part("double", lambda own: changed(own, steps=own.steps[:3])),
    "no weights in float64": part("double", lambda own: changed(own, weights=[])),
    "float64 NaN": part(
        "double",
        lambda own: changed(
            own,
            weights=[
                changed(each, gradients=each.gradients * math.nan, updates=each.updates * math.nan)
                for each in own.weights
            ],
        ),
    ),
    "distance NaN": part("distance", lambda own: changed(own, gradients=unseen(own.gradients))),
    **{
        f"course {end}": part("course", lambda own, end=end: cut(own, end))
        for end in ("stopped", "timeout", "stalled", "crashed")
    },
}


def harmed_lists(traces, harm):
    for i, trace in enumerate(traces):
        yield [each for each in (*traces[:i], harm(trace), *traces[i + 1 :]) if each]


def harmed_evidence(evidence, harm):
    """With the harm done to one trace after another, of the sides and of their baselines."""
    for name, traces in evidence.traces.items():
        for own in harmed_lists(traces, harm):
            yield dataclasses.replace(evidence, traces={**evidence.traces, name: own})
    for name, held in evidence.baselines.items():
        [baseline] = held.current.versions
        for own in harmed_lists(baseline.traces, harm):
            current = Baselines(versions=[changed(baseline, traces=own)])
            yield dataclasses.replace(
                evidence, baselines={**evidence.baselines, name: changed(held, current=current)}
            )


@pytest.mark.parametrize("how", OF_A_TRACE)
@pytest.mark.parametrize("count", [2, pytest.param(99, marks=pytest.mark.slow)])
@examples(15)
@given(cases(["trained"]), st.randoms(use_true_random=True))
def test_a_harmed_trace_never_makes_a_pass_whatever_is_run_after_it(count, how, drawn, random):
    """So many of a case's traces are harmed, one at a time."""
    case, evidence, scripts = drawn
    least = min(gravity(judge(case, evidence).outcome), gravity("inconclusive"))
    every = [*harmed_evidence(evidence, OF_A_TRACE[how])] if least > gravity("pass") else []
    for harmed in random.sample(every, min(count, len(every))):
        for each in (harmed, with_traces(case, harmed, scripts)):
            assert gravity(judge(case, each).outcome) >= least
