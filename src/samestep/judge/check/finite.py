"""Finds the first NaN or infinity that matters, and where it was born."""

import re
from dataclasses import dataclass

import numpy as np

from samestep.judge.check.runs import Runs
from samestep.judge.plan.traces import course_of
from samestep.records.course import Course
from samestep.records.look import Entry
from samestep.records.trace import Trace
from samestep.verify.models import Finding, Origin, Phase, diverged
from samestep.verify.origin import origin_of
from samestep.verify.thresholds import OVERFLOWS_IN_A_ROW

_SAYS_NAN = re.compile(r"\bnan\b|\binf\b|finite", re.I)
_REACHES = {
    "loss": "the loss",
    "gradient": "the gradients",
    "weight": "the weights",
    "output": "the model's output",
    "figure": "the validation loss",
}
_PHASES: dict[str, Phase] = {
    "loss": "forward",
    "gradient": "backward",
    "weight": "optimizer",
    "output": "validation",
    "figure": "validation",
}
_REMEDIES = [
    (r"softmax", "Leave each row one position that is not masked, or mask with a large finite number."),
    (r"nll_loss", "Leave such a batch out, or divide a sum by at least 1."),
    (
        r"Sqrt|Pow|Norm|Std|[Dd]ist",
        "Its derivative is infinite at 0. Add a small number inside, as in `(x + 1e-12).sqrt()`.",
    ),
    (
        r"A(cos|sin)",
        "Its derivative is infinite at ±1. Clamp its input, as in `x.clamp(-1 + 1e-6, 1 - 1e-6)`.",
    ),
    (r"It overflows.* float16", "Compute this in float32 or in bfloat16."),
    (
        r"It overflows",
        "If values grow in the steps before, lower the rate or clip. Or use a form such as `logsumexp`.",
    ),
    (r"optimizer.*divisor", "Give the optimizer an `eps` that is above 0 in the weights' dtype."),
    (r"divisor", "Keep the divisor from 0, as in `x / y.clamp(min=1e-12)`."),
    (r"Its input is (neg|0|-1|not)", "Clamp its input to the function's domain."),
]


@dataclass(frozen=True)
class Symptom:
    place: float
    """A step, or the pause after one."""
    reaches: str

    def when(self) -> str:
        step = int(self.place)
        return f"at step {step}" if not self.place % 1 else f"after step {step}" if step else "before step 1"


def first_symptom(course: Course) -> Symptom | None:
    """A mask of -inf reaches nothing, and neither does an overflow that a scaler leaves out."""
    zeros = np.zeros(len(course.last_steps))
    overflows = course.series.get("overflows", zeros) > 0
    lasting = np.convolve(overflows, np.ones(OVERFLOWS_IN_A_ROW))[: len(zeros)] if len(zeros) else zeros
    bad = {
        "loss": ~np.isfinite(course.series.get("loss", zeros)),
        "gradient": (~np.isfinite(course.series.get("gradients", zeros)) & ~overflows)
        | (lasting == OVERFLOWS_IN_A_ROW),
        "weight": ~np.isfinite(course.series.get("weights", zeros)),
    }
    found = [Symptom(float(course.last_steps[own.argmax()]), name) for name, own in bad.items() if own.any()]
    for pause in course.pauses:
        # Neither a NaN at a padded position matters, nor a metric that is not defined.
        figures = {name: each.values for name, each in pause.figures.items() if "best" not in name}
        bad_figures = [name for name, values in figures.items() if not np.isfinite(values).all()]
        if pause.validation and pause.validation.has_nan and (bad_figures or not figures):
            found.append(Symptom(pause.after + 0.5, "output"))
        elif any("loss" in name for name in bad_figures):
            found.append(Symptom(pause.after + 0.5, "figure"))
    if course.end == "crashed" and _SAYS_NAN.search(course.cause):
        found.append(Symptom(course.steps + 1, "nothing"))
    return min(found, key=lambda each: each.place, default=None)


def judge_birth(runs: Runs, run: Trace, symptom: Symptom) -> Finding | None:
    """None if the script only failed with words such as "inf", and made none."""
    births = [each for each in runs.look(run, symptom.place, "birth").look if each.kind == "birth"]
    own = [each for each in births if each.reaches == symptom.reaches] or births
    # One rank hands its NaN to the others, where it seems to come from nowhere.
    birth = min(
        own, key=lambda each: (bool(each.part), not each.name and bool(each.part), each.number), default=None
    )
    reaches = (
        f"It reaches {_REACHES[symptom.reaches]}."
        if symptom.reaches in _REACHES
        else f"The script then fails: {course_of(run).cause}"
    )
    if not birth:
        if symptom.reaches == "nothing":
            return None
        summary = f"is not finite {symptom.when()}, in {_REACHES[symptom.reaches]}"
        hint = (
            "No operator made it in a second run. Look at arithmetic outside torch, compiled code and chance."
        )
        return diverged("not_finite", summary, hint, step=int(symptom.place), phase=_PHASES[symptom.reaches])
    phase: Phase = birth.part or ("validation" if symptom.place % 1 else "forward")
    origin, words = origin_of(birth), [_made(birth)]
    if not (birth.name or birth.part):
        phase, (origin, words) = "data", _in_data(runs, run, symptom, birth, origin)
    on_rank = f" on rank {birth.rank}" if any(each.process != "0" for each in run.uses) or birth.rank else ""
    what = "a NaN" if birth.is_nan else "an infinity"
    summary = f"is not finite: {what} was born in {phase} {symptom.when()}{on_rank}"
    evidence = f"{phase} {birth.node} {birth.name} {birth.note}"
    remedy = (
        "Mend the data there, or leave out the samples that have it."
        if phase == "data"
        else next((own for pattern, own in _REMEDIES if re.search(pattern, evidence)), "")
    )
    details = [*words, f"{birth.note} {reaches}", remedy]
    return diverged(
        "not_finite",
        summary,
        *filter(None, details),
        step=int(symptom.place),
        phase=phase,
        origin=origin,
        rank=birth.rank,
    )


def _made(birth: Entry) -> str:
    where = (f" at {birth.file}:{birth.line}" if birth.file else "") + (
        f", in {birth.module}" if birth.module else ""
    )
    if not birth.name:
        return f"It was there already when it was first used{where}."
    return f"{birth.name} made it{f' in {birth.node}, whose forward is' if birth.node else ''}{where}."


def _in_data(
    runs: Runs, run: Trace, symptom: Symptom, birth: Entry, first_use: Origin
) -> tuple[Origin, list[str]]:
    """It came from outside torch, so the script's own lines are searched for an array that gains a NaN."""
    uses = (
        [each for each in runs.look(run, symptom.place, "data").uses if each.kind == "nan"]
        if birth.count
        else []
    )
    uses = [each for each in uses if each.process.split()[0] == str(birth.rank)] or uses
    # A batch has the NaNs of one of its samples, and the whole data set may have more.
    found = min(
        uses,
        key=lambda each: (each.size == 1, each.value != birth.count, birth.size % each.size > 0),
        default=None,
    )
    if not found:
        return first_use, [_made(birth)]
    return Origin(file=found.file, line=found.line), [f"An array first holds it after {found.place}."]
