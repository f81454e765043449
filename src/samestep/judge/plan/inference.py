"""The verdict on two scripts that run a model and never train it."""

from dataclasses import replace

from samestep.judge.plan.controls import WIDE, unrepeatable
from samestep.judge.plan.later_steps import require_end
from samestep.judge.plan.traces import Traces, course_of, replay
from samestep.records.course import Course, Validation
from samestep.records.trace import Trace
from samestep.run.spec import Spec
from samestep.verify.models import Coverage, Finding, Reason, diverged, equivalent, identical, unknown
from samestep.verify.thresholds import CLEAR, CONTROL_OF_TABLE, HARMLESS, INFERENCE_ROOM, INFERENCE_UNITS
from samestep.verify.whole_run.coverage import covering, unnamed_number
from samestep.verify.whole_run.differences import apart
from samestep.verify.whole_run.search import floor_of
from samestep.verify.whole_run.tracks import Track, tracks


def judge_inference(traces: Traces, other: str) -> Finding:
    ordinary = traces.followed(Spec())
    for who, side, trace in zip((other, "it"), traces.sides, ordinary, strict=True):
        if (course := course_of(trace)).end == "crashed":
            return unknown("run_failed", f"cannot be judged: {who} failed: {course.cause}")
        if not _work(course):
            return unknown(
                "run_failed", f"cannot be judged: {who} neither trained nor ran a model: {trace.failure}"
            )
        require_end(traces, side, trace, f"cannot be judged: {who}")
    own = [*map(course_of, ordinary)]
    found, differing = _differing(traces, ordinary, other)
    if differing and differing[0].kind == "exact":
        return _diverged("outputs_differ", other, *differing[0].describe(0))
    passed = identical("bitwise", f"is identical to {other} in inference")
    if differing:
        wide = traces.followed(WIDE)
        errors = [_error(narrow, course_of(exact)) for narrow, exact in zip(own, wide, strict=True)]
        void = [
            not error <= max(CONTROL_OF_TABLE, INFERENCE_UNITS * 2.0**-each.bits)
            for error, each in zip(errors, own, strict=True)
        ]
        doubt = unknown(
            "not_traceable",
            f"has other bits than {other}, and a side computes something else in float64",
            *differing[0].describe(0),
        )
        if void[0] or course_of(wide[1]).end != "finished":
            return doubt
        found, differing = _differing(traces, wide, other)
        if differing and differing[0].is_unnamed:
            return unnamed_number(differing[0].describe(0), "in inference", other)
        floor = floor_of(course_of(wide[0]), course_of(wide[1]), wide[0].spec)
        if differing and all(each.kind != "exact" and each.errors[0] <= floor for each in differing):
            if floor > HARMLESS:
                summary = f"differs from {other} by what may be the rounding of a kernel in half precision"
                return unknown(
                    "too_noisy", summary, *differing[0].describe(0), "Give both sides that kernel."
                )
            differing = []
        if differing:
            return doubt if void[1] else _diverged("outputs_differ", other, *differing[0].describe(0))
        passed = _by_rounding(own, errors, other)
    if not any(each.name.startswith(("validation outputs", "figure")) for each in found):
        summary = f"cannot be judged: its models' inputs or outputs have other sizes than those of {other}"
        return unknown("outputs_unchecked", summary)
    return covering(passed, _coverage(own[1], found)) if passed.agrees else passed


def _work(course: Course) -> Validation | None:
    return course.pauses[0].validation if course.pauses else None


def _differing(traces: Traces, runs: list[Trace], other: str) -> tuple[list[Track], list[Track]]:
    """All that was compared, and what of it differs although the expected side repeats it."""
    old, new = map(course_of, runs)
    found = [each for each in tracks(old, new) if each.phase == "validation"]
    differing = [
        each for each in found if each.errors[0] > CLEAR * (runs[0].spec.wide or each.kind == "exact")
    ]
    # Other bits in a model's outputs are for float64 to explain.
    if differing and (runs[0].spec.wide or differing[0].kind != "computed"):
        again = traces.one(traces.sides[0], replace(runs[0].spec, again=True, plan=replay(old)))
        varying = {each.name for each in tracks(old, course_of(again)) if each.errors.max(initial=0) > CLEAR}
        if any(each.name in varying and each.kind != "reported" for each in differing):
            unrepeatable(traces, other, "a second run gave other numbers", may_be_kernels=False)
        differing = [each for each in differing if each.name not in varying]
    return found, differing


def _diverged(reason: Reason, other: str, *details: str) -> Finding:
    return diverged(
        reason, f"diverged from {other} in inference", *details, phase="validation", method="followed"
    )


def _error(own: Course, wide: Course) -> float:
    narrow, exact = _work(own), _work(wide)
    if not (narrow and exact) or narrow.computed_calls != exact.computed_calls or wide.end != "finished":
        return float("inf")
    return max(apart(narrow.outputs, exact.outputs), apart(narrow.scalars, exact.scalars))


def _by_rounding(own: list[Course], errors: list[float], other: str) -> Finding:
    """`errors` say how far each side's outputs are from its own in float64."""
    coarser = 2.0 ** max(0, own[0].bits - own[1].bits)
    explained = max(errors[0] * coarser, 2.0 ** -(own[1].bits + 2))
    detail = f"Its outputs are {errors[1]:.0e} from float64's, and those of {other} are {errors[0]:.0e}."
    if errors[1] > max(HARMLESS, min(INFERENCE_ROOM * explained, max(0.25, 3 * errors[0]))):
        return _diverged(
            "rounds_worse", other, "In float64 the sides agree, but this one loses precision.", detail
        )
    summary = f"is equivalent to {other}: the differences are rounding"
    return equivalent("within_rounding", summary, f"In float64 the two agree. {detail}", method="followed")


def _coverage(course: Course, found: list[Track]) -> Coverage:
    work = _work(course)
    assert work
    has_outputs = any(each.name == "validation outputs" for each in found)
    figures = [each.name.removeprefix("figure ") for each in found if each.name.startswith("figure")]
    parts = [f"the outputs of {work.computed_calls:,} of its {work.calls:,} forwards"] if has_outputs else []
    parts += [f"its {', '.join(figures[:4])}"] if figures else []
    line = f"It only infers. Covered {' and '.join(parts)}."
    is_whole = has_outputs and work.computed_calls == work.calls
    return Coverage(
        computed=0, followed=0, to_end=True, validations=1, validations_computed=is_whole, line=line
    )
