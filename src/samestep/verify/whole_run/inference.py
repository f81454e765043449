"""The verdict on two scripts that run a model and never train it."""

from samestep.records.course import Course, Followed, Round, Validation
from samestep.verify.double.mathematics import CLEAR
from samestep.verify.models import Coverage, Finding, diverged, equivalent, identical, unknown
from samestep.verify.whole_run.coverage import covering
from samestep.verify.whole_run.differences import apart
from samestep.verify.whole_run.tracks import Track, tracks
from samestep.verify.whole_run.verdict import Need

# The sums estimate an error only roughly, so the candidate's may be this many times the reference's.
_ROOM = 30
_HARMLESS = 3e-5


def judge_inference(followed: Followed, other: str) -> Finding | Need | None:
    """None if a side ran no model."""
    own, last = followed.rounds[0], followed.rounds[-1]
    for who, course in ((other, own.expected), ("it", own.actual)):
        if course.end == "crashed":
            return unknown("run_failed", f"cannot be judged: {who} failed: {course.cause}")
        if not _work(course):
            return None
    found = _tracks(last)
    differing = [
        each for each in found if each.errors[0] > (CLEAR if last is not own or each.kind == "told" else 0)
    ]
    if differing and not last.repeat:
        return Need("repeat", unknown("no_evidence", f"differs from {other}, and was not run twice"))
    if differing and last.repeat:
        varying = {
            each.name for each in tracks(last.expected, last.repeat) if each.errors.max(initial=0) > CLEAR
        }
        if any(each.name in varying and each.kind != "reported" for each in differing):
            return unknown(
                "nondeterministic", f"cannot be judged: a second run of {other} gave other numbers"
            )
        differing = [each for each in differing if each.name not in varying]
    if differing and (last is not own or differing[0].kind == "told"):
        return _diverged("outputs_differ", other, *differing[0].describe(0))
    if differing:
        summary = f"has other bits than {other}, and cannot run in float64"
        return Need("wide", unknown("not_traceable", summary, *differing[0].describe(0)))
    if not any(each.name.startswith(("validation outputs", "figure")) for each in found):
        summary = f"cannot be judged: its models' inputs or outputs have other sizes than those of {other}"
        return unknown("outputs_unchecked", summary)
    passed = (
        identical("bitwise", f"is identical to {other} in inference")
        if last is own
        else _by_rounding(own, last, other)
    )
    return covering(passed, _coverage(last, found)) if passed.agrees else passed


def _work(course: Course) -> Validation | None:
    return course.pauses[0].validation if course.pauses else None


def _tracks(last: Round) -> list[Track]:
    return [each for each in tracks(last.expected, last.actual) if each.phase == "validation"]


def _diverged(reason: str, other: str, *details: str) -> Finding:
    summary = f"diverged from {other} in inference"
    return diverged(reason, summary, *details, phase="validation", method="followed")  # type: ignore[arg-type]


def _by_rounding(own: Round, wide: Round, other: str) -> Finding:
    """Each side's outputs are set beside its own in float64."""
    errors = []
    for narrow, exact in (
        (_work(own.expected), _work(wide.expected)),
        (_work(own.actual), _work(wide.actual)),
    ):
        if not (narrow and exact) or narrow.computed_calls != exact.computed_calls:
            return unknown("not_traceable", f"has other bits than {other}, and did not get as far in float64")
        errors.append(max(apart(narrow.outputs, exact.outputs), apart(narrow.scalars, exact.scalars)))
    coarser = 2.0 ** max(0, own.expected.bits - own.actual.bits)
    explained = max(errors[0] * coarser, 2.0 ** -(own.actual.bits + 2))
    detail = f"Its outputs are {errors[1]:.0e} from float64's, and those of {other} are {errors[0]:.0e}."
    if errors[1] > max(_HARMLESS, min(_ROOM * explained, max(0.25, 3 * errors[0]))):
        return _diverged(
            "rounds_worse", other, "In float64 the sides agree, but this one loses precision.", detail
        )
    summary = f"is equivalent to {other}: the differences are rounding"
    return equivalent("within_rounding", summary, f"In float64 the two agree. {detail}", method="followed")


def _coverage(last: Round, found: list[Track]) -> Coverage:
    work = _work(last.actual)
    assert work
    to_end = last.expected.end == last.actual.end == "finished"
    has_outputs = any(each.name == "validation outputs" for each in found)
    figures = [each.name.removeprefix("figure ") for each in found if each.name.startswith("figure")]
    parts = [f"the outputs of {work.computed_calls:,} of its {work.calls:,} forwards"] if has_outputs else []
    parts += [f"its {', '.join(figures[:4])}"] if figures else []
    line = f"It only infers. Covered {' and '.join(parts)}."
    line += "" if to_end else " Never reached: its end, because the time for following was up."
    line += " What else it makes of the outputs is not checked."
    is_whole = has_outputs and work.computed_calls == work.calls
    return Coverage(
        computed=0, followed=0, to_end=to_end, validations=1, validations_computed=is_whole, line=line
    )
