"""What one seed's run showed of its metrics, whether the probe watched it or a log holds it."""

import numpy as np

from samestep.common.stored import Number, Stored
from samestep.logs import names, tidy
from samestep.logs.model import CORE, Log, Table
from samestep.logs.runs import places_of
from samestep.records.course import Course
from samestep.records.trace import Trace

TRAINING_LOSS = "train_loss"
_SMOOTHED_SHARE, _MOST_POINTS = 0.1, 400
_A_DATE = 1e8
"""A smaller timestamp counts the seconds of training."""


class Curve(Stored):
    steps: list[float]
    values: list[Number]
    seconds: list[float] = []
    """Since the run began, where that is known."""

    def at(self, step: float | None) -> float | None:
        """The last value, or the one at that step."""
        own = dict(zip(self.steps, self.values, strict=True))
        return own.get(self.steps[-1] if step is None else step)


class SeedRun(Stored):
    name: str
    curves: dict[str, Curve] = {}
    """By the metric's plain name. The training loss is smoothed."""
    failure: str = ""
    """Why it counts against its side."""
    obstacle: str = ""
    """Why it shows nothing, through no fault of its side's. There is no verdict then."""


def of_trace(seed: int, trace: Trace) -> SeedRun:
    name, course = f"seed {seed}", trace.course
    # A command that fails before its first step with the first seed is no training at all.
    has_ended = course and course.end in ("finished", "stopped", "crashed") and not course.gave_up
    if course and has_ended and (course.steps or seed):
        return _of_course(name, course)
    cause = trace.refusal or (course and course.cause) or "it did not train"
    return SeedRun(
        name=name, obstacle=f"{cause}. Raise its timeout" if course and course.end == "timeout" else cause
    )


def _of_course(name: str, course: Course) -> SeedRun:
    steps, clock = course.last_steps, course.series.get("clock", np.zeros(course.steps))
    seconds = np.concatenate([[0], clock - clock[:1]])
    curves = {TRAINING_LOSS: _smoothed(steps, course.series["loss"], seconds[1:])} if course.steps else {}
    for figure in dict.fromkeys(each for pause in course.pauses for each in pause.figures):
        own = [
            (each.after, each.figures[figure].values[-1]) for each in course.pauses if figure in each.figures
        ]
        is_certain = any(each.figures[figure].is_certain for each in course.pauses if figure in each.figures)
        curves[_named(figure, is_certain)] = Curve(
            steps=[after for after, _ in own],
            values=[value for _, value in own],
            seconds=[float(seconds[after]) for after, _ in own],
        )
    failure = f"it failed after step {course.steps:,}: {course.cause}" if course.end == "crashed" else ""
    return _unless_not_finite(SeedRun(name=name, curves=curves, failure=failure))


def of_log(log: Log) -> SeedRun:
    """Of a log that holds one run."""
    curves = _curves(log.validation, True) | _curves(log.averages, False) | _curves(log.training, False)
    return _unless_not_finite(SeedRun(name=log.name, curves=curves))


def _curves(table: Table, is_validation: bool) -> dict[str, Curve]:
    found, steps = {}, places_of(table)
    seconds = np.cumsum(table["step_time"].filled(np.nan) * np.diff(steps, prepend=0))
    if table.has("timestamp"):
        seconds, first = table["timestamp"].filled(np.nan), table["timestamp"].min()
        seconds = seconds - first * (first > _A_DATE)
    for name in table.columns if len(table) else ():
        known = ~np.ma.getmaskarray(table[name]) & np.isfinite(steps)
        if (
            not known.any()
            or (name in CORE and name != "loss")
            or name in tidy.PLACE
            or names.is_of_machine(name)
        ):
            continue
        # After a restart, the later value of a step counts.
        last = np.flatnonzero(known)[::-1][np.unique(steps[known][::-1], return_index=True)[1]]
        own = (
            steps[last],
            table[name].data[last],
            seconds[last] if np.isfinite(seconds[last]).all() else np.zeros(0),
        )
        if name == "loss" and not is_validation:
            found[TRAINING_LOSS] = _smoothed(*own)
        else:
            curve = Curve(steps=own[0].tolist(), values=own[1].tolist(), seconds=own[2].tolist())
            found.setdefault(_named(name, is_validation and not names.plain(name).startswith("train")), curve)
    return found


def _named(name: str, is_validation: bool) -> str:
    return (
        f"val_{names.plain(name)}" if is_validation and not names.is_validation(name) else names.plain(name)
    )


def _smoothed(steps: np.ndarray, values: np.ndarray, seconds: np.ndarray) -> Curve:
    """Each value is the mean of the tenth of the run that ends with it. Long curves are thinned."""
    window, sums = max(1, round(_SMOOTHED_SHARE * len(values))), np.concatenate([[0], np.cumsum(values)])
    ends = np.unique(np.linspace(1, len(values), _MOST_POINTS).round().astype(int))
    starts = np.maximum(ends - window, 0)
    with np.errstate(invalid="ignore"):
        means = (sums[ends] - sums[starts]) / (ends - starts)
    return Curve(
        steps=steps[ends - 1].tolist(),
        values=means.tolist(),
        seconds=seconds[ends - 1].tolist() if len(seconds) else [],
    )


def _unless_not_finite(run: SeedRun) -> SeedRun:
    losses = (curve for name, curve in run.curves.items() if names.is_loss(name))
    if not run.failure and any(not np.isfinite(each.values[-1]) for each in losses):
        return run.model_copy(update={"failure": "its loss is not finite"})
    return run
