"""The verdict on two scripts that run a model and never train it."""

from dataclasses import replace

from samestep.judge.plan.controls import WIDE, unrepeatable
from samestep.judge.plan.later_steps import require_end
from samestep.judge.plan.placing import Placing
from samestep.judge.plan.traces import Traces, course_of, replay
from samestep.records.course import Course, Pause, Validation
from samestep.records.trace import Trace
from samestep.run.spec import Spec
from samestep.verify.models import Coverage, Finding, Gap, Reason, diverged, equivalent, identical, unknown
from samestep.verify.thresholds import (
    CLEAR,
    CONTROL_OF_TABLE,
    FLOAT32_CONSTANT,
    HARMLESS,
    INFERENCE_ROOM,
    INFERENCE_UNITS,
    TOKEN_ROOM,
)
from samestep.verify.whole_run.changed_lines import idle_changes
from samestep.verify.whole_run.coverage import counted, covering, is_compared, unnamed_number
from samestep.verify.whole_run.differences import apart
from samestep.verify.whole_run.generation import Generated
from samestep.verify.whole_run.pauses import forwards_of
from samestep.verify.whole_run.search import Suspect, floor_of
from samestep.verify.whole_run.tracks import TOKENS, Track, tracks

_PRINT_A_FIGURE = "Print a figure on both sides, such as `accuracy 0.59`, or give both the same calls."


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
    own, runs = [*map(course_of, ordinary)], ordinary
    found, differing = _differing(traces, ordinary, other)
    if differing and differing[0].kind == "exact":
        return _placed(traces, ordinary, differing[0], other)
    verdict = identical("bitwise", f"is identical to {other} in inference")
    if differing:
        runs = traces.followed(WIDE)
        verdict, found = _in_wide_runs(traces, own, runs, differing[0], other)
        verdict = _with_gap(verdict, own, [*map(course_of, runs)])
    elif (generated := _generated(*own)) and (
        drawn := [each for each in generated.tokens if each.old.own != each.new.own]
    ):
        summary = f"is equivalent to {other}: it draws other tokens from the same distributions"
        verdict = equivalent("within_rounding", summary, f"The first is {drawn[0]}.", method="followed")
    if not verdict.agrees:
        return verdict
    pauses = [course_of(each).pauses[0] for each in runs]
    has_outputs = any(each.name in ("validation outputs", TOKENS) for each in found)
    is_seen = has_outputs and (is_compared(*pauses) or not _generated(*own))
    if not (is_seen or any(each.name.startswith("figure") for each in found)):
        summary = f"cannot be judged: its models' inputs or outputs have other sizes than those of {other}"
        if _generated(*own):
            counts = [len(each.sequences) for each in pauses]
            summary = f"agrees with {other} where both have the same tokens, but not all could be compared"
            seen = f"It generates {counts[1]} sequences, and {other} {counts[0]}."
            return unknown("outputs_unchecked", summary, seen, _PRINT_A_FIGURE)
        return unknown("outputs_unchecked", summary, _PRINT_A_FIGURE)
    idle = idle_changes(ordinary[0].sources, ordinary[1].sources, has_run_eagerly=False)
    return covering(verdict, _coverage(pauses[0], pauses[1], found), idle)


def _in_wide_runs(
    traces: Traces, own: list[Course], wide: list[Trace], seen: Track, other: str
) -> tuple[Finding, list[Track]]:
    """The finding, and all that was compared. `seen` is what differs between the ordinary runs."""
    errors = [_error(narrow, course_of(exact)) for narrow, exact in zip(own, wide, strict=True)]
    void = [
        not error <= max(CONTROL_OF_TABLE, INFERENCE_UNITS * 2.0**-each.bits)
        for error, each in zip(errors, own, strict=True)
    ]
    summary = f"has other bits than {other}, and a side computes something else in float64"
    doubt = unknown("not_traceable", summary, *seen.describe(0))
    if void[0] or course_of(wide[1]).end != "finished":
        return doubt, []
    # A constant in float32 moves a token by about as much as float32 does.
    limit = min(CLEAR, max(FLOAT32_CONSTANT, TOKEN_ROOM * max(errors)))
    found, differing = _differing(traces, wide, other, limit)
    if differing and differing[0].is_unnamed:
        return unnamed_number(differing[0].describe(0), "in inference", other), found
    floor = floor_of(course_of(wide[0]), course_of(wide[1]), wide[0].spec)
    if differing and all(each.kind != "exact" and each.errors[0] <= floor for each in differing):
        if floor > HARMLESS:
            summary = f"differs from {other} by what may be the rounding of a kernel in half precision"
            return unknown(
                "too_noisy", summary, *differing[0].describe(0), "Give both sides that kernel."
            ), found
        differing = []
    if differing:
        return doubt if void[1] else _placed(traces, wide, differing[0], other), found
    return _by_rounding(own, errors, other), found


def _work(course: Course) -> Validation | None:
    return course.pauses[0].validation if course.pauses else None


def _generated(old: Course, new: Course) -> Generated | None:
    has_both = all(each.pauses and each.pauses[0].sequences for each in (old, new))
    return Generated(old.pauses[0], new.pauses[0]) if has_both else None


def _differing(
    traces: Traces, runs: list[Trace], other: str, of_tokens: float = 0
) -> tuple[list[Track], list[Track]]:
    """All that was compared, and what of it differs although the expected side repeats it."""
    old, new = map(course_of, runs)
    found = [each for each in tracks(old, new) if each.phase == "validation"]
    differing = [
        each
        for each in found
        if each.errors[0]
        > (of_tokens if each.name == TOKENS else CLEAR * (runs[0].spec.wide or each.kind == "exact"))
    ]
    # Other bits in a model's outputs are for float64 to explain.
    if differing and (runs[0].spec.wide or differing[0].kind != "computed"):
        again = traces.one(traces.sides[0], _again(traces, runs, differing[0]))
        varying = {each.name for each in tracks(old, course_of(again)) if each.errors.max(initial=0) > CLEAR}
        if any(each.name in varying and each.kind != "reported" for each in differing):
            unrepeatable(traces, other, "a second run gave other numbers", may_be_kernels=False)
        differing = [each for each in differing if each.name not in varying]
    return found, differing


def _diverged(reason: Reason, other: str, *details: str) -> Finding:
    return diverged(
        reason, f"diverged from {other} in inference", *details, phase="validation", method="followed"
    )


def _again(traces: Traces, runs: list[Trace], track: Track) -> Spec:
    """The repeat of the expected side. A wide run is not altered by a focus, and so takes that too."""
    focused = _placing(traces, runs, track).focused(0) if runs[0].spec.wide else None
    return replace(focused or runs[0].spec, again=True, plan=replay(course_of(runs[0])))


def _placing(traces: Traces, runs: list[Trace], track: Track) -> Placing:
    return Placing(traces, runs, Suspect(track, float(track.places[0])))


def _placed(traces: Traces, runs: list[Trace], track: Track, other: str) -> Finding:
    repeat = _again(traces, runs, track)
    made = repeat if repeat.focus is not None and traces.made(repeat) else None
    return _placing(traces, runs, track).added_to(
        _diverged("outputs_differ", other, *track.describe(0)), made
    )


def _error(own: Course, wide: Course) -> float:
    """How far a side's outputs are from its own in float64."""
    if not (_work(own) and _work(wide)) or wide.end != "finished":
        return float("inf")
    generated, (narrow, exact) = _generated(own, wide), forwards_of(own.pauses[0], wide.pauses[0])
    if narrow and exact and narrow.computed_calls == exact.computed_calls:
        errors = [apart(narrow.outputs, exact.outputs), apart(narrow.scalars, exact.scalars)]
        is_same = not generated or apart(narrow.integers, exact.integers) <= CLEAR
        return max([*(errors if is_same else []), generated.distance() if generated else 0])
    return generated.distance() if generated else float("inf")


def _with_gap(found: Finding, own: list[Course], wide: list[Course]) -> Finding:
    if not (between := _generated(*own)) or not between.tokens or found.verdict == "inconclusive":
        return found
    # A side that loses precision cannot show what precision explains.
    is_coarser = own[1].bits < own[0].bits and found.reason != "rounds_worse"
    alone = _generated(own[is_coarser], wide[is_coarser])
    (mean, largest), explained = between.gaps(), alone.gaps() if alone else (None, None)
    gap = Gap(
        tokens=len(between.tokens),
        mean=mean,
        largest=largest,
        explained_mean=explained[0],
        explained_largest=explained[1],
    )
    words = f"The tokens' log-probabilities differ by {mean:.1e} on average, and {largest:.1e} at most."
    words += f" Precision alone explains {explained[0]:.1e} and {explained[1]:.1e}." if alone else ""
    return found.with_details(words).model_copy(update={"log_probabilities": gap})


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
    return equivalent(
        "within_rounding",
        summary,
        f"In float64 the two agree within {CLEAR:.0e}. {detail}",
        method="followed",
    )


def _coverage(old: Pause, new: Pause, found: list[Track]) -> Coverage:
    assert new.validation
    names, parts = {each.name for each in found}, []
    if TOKENS in names:
        generated = Generated(old, new)
        sequences = counted(generated.sequences, "sequence")
        parts.append(f"{len(generated.tokens):,} generated tokens in {sequences}")
    if "validation outputs" in names and (work := forwards_of(old, new)[1]):
        parts.append(f"the outputs of {work.computed_calls:,} of its {new.validation.calls:,} forwards")
    is_whole = bool(parts) and new.validation.computed_calls == new.validation.calls
    figures = [each.name.removeprefix("figure ") for each in found if each.name.startswith("figure")]
    parts += [f"its {', '.join(figures[:4])}"] if figures else []
    line = f"It only infers. Covered {' and '.join(parts)}."
    return Coverage(
        computed=0, followed=0, to_end=True, validations=1, validations_computed=is_whole, line=line
    )
