"""The verdict on whether a candidate ends as well as its reference, from runs with several seeds."""

import math
from typing import Any

import numpy as np

from samestep.common.errors import UserError
from samestep.config.cases import Question
from samestep.records.seed_runs import TRAINING_LOSS, SeedRun
from samestep.verify.convergence.metrics import chosen_metric, direction_of, validation_figures
from samestep.verify.convergence.models import Convergence
from samestep.verify.convergence.phrases import in_words
from samestep.verify.convergence.quality import band, reach
from samestep.verify.convergence.statistics import ONE_LOOK, Test, error_rate
from samestep.verify.outcome import Outcome

_OUTCOMES: dict[str, Outcome] = {
    "better": "pass",
    "same": "pass",
    "worse": "fail",
    "inconclusive": "inconclusive",
}
_SIGNS = {"lower": 1, "higher": -1}
_Sides = tuple[list[SeedRun], list[SeedRun]]
_SCALED = 0.3
_CUT_SHORT = 0.9
_VARY = "Put {seed} into the command, where the script takes its seed."


class _UndecidedError(Exception):
    """Why the sides cannot be judged, and then what to do about it."""


def judge_convergence(old: list[SeedRun], new: list[SeedRun], question: Question) -> Convergence:
    known: dict[str, Any] = {}
    notes: list[str] = []
    try:
        found = _judge((_with_early_ends(old), _with_early_ends(new)), question, known, notes)
    except _UndecidedError as error:
        why, *hints = error.args
        found = Convergence(
            verdict="inconclusive", summary=f"cannot be judged: {why}", details=notes + hints, **known
        )
    return found.model_copy(update={"outcome": _OUTCOMES[found.verdict]})


def _judge(sides: _Sides, question: Question, known: dict[str, Any], notes: list[str]) -> Convergence:
    """It adds to `known` the fields of the verdict, and to `notes` its last lines, as it finds them."""
    sound = [[each for each in side if not (each.failure or each.obstacle)] for side in sides]
    failed = [[each for each in side if each.failure] for side in sides]
    known |= {"runs": tuple(map(len, sound)), "failed": tuple(map(len, failed))}
    for who, side, own in zip((question.other, "the candidate"), sides, failed, strict=True):
        notes += [_failures(who, own, len(side))] if own else []
        for run in (each for each in side if each.obstacle):
            raise _UndecidedError(f"{run.name} of {who} did not run to its end: {run.obstacle}")
    if sound[0] and len(failed[1]) * len(sides[0]) > len(failed[0]) * len(sides[1]):
        summary = f"is worse than {question.other}: it fails more often"
        return Convergence(verdict="worse", summary=summary, details=notes, **known)
    if not (sound[0] and sound[1]):
        raise _UndecidedError("a side has no run that ends well")
    metric = chosen_metric([*sound[0], *sound[1]], question)
    known |= {"metric": metric, "better": (better := direction_of(metric, question))}
    for run in (each for side in sound for each in side if metric not in each.curves):
        hint = f"{question.option('metric')} chooses a figure that all runs have."
        raise _UndecidedError(f"{run.name} has no {metric}, and other runs do", hint)
    samples = _distinct(sound[0]), _distinct(sound[1])
    known["runs"] = tuple(map(len, samples))
    if repeats := sum(map(len, sound)) - sum(map(len, samples)):
        notes.append(f"{repeats} of the runs only repeat another, and were left out.")
    known["finals"] = finals = tuple(
        [_final(each, metric, question.step) for each in side] for side in samples
    )
    if min(map(len, samples)) < 2:
        why = "a side's seeds give the same run" if repeats else "each side needs two runs or more"
        raise _UndecidedError(why, *[_VARY] * bool(repeats and question.max_seeds))
    notes += _check_curves(samples, metric, question)
    sign, rate = _SIGNS[better], error_rate(len(sides[1])) if question.max_seeds else ONE_LOOK
    test = Test(sign * np.array(finals[0]), sign * np.array(finals[1]), rate, question.margin)
    target = sign * (float(test.expected.mean()) + test.margin)
    curves = [[each.curves[metric] for each in side] for side in samples]
    known |= {
        "means": (float(np.mean(finals[0])), float(np.mean(finals[1]))),
        "difference": sign * test.difference,
        "interval": tuple(sorted(sign * each for each in test.interval())),
        "confidence": 1 - 2 * rate,
        "margin": test.margin,
        "target": target,
        "to_quality": tuple(reach(each, target, sign) for each in curves),
        "bands": tuple(map(band, curves)),
    }
    verdict = (
        test.verdict() if test.margin and np.isfinite([*finals[0], *finals[1]]).all() else "inconclusive"
    )
    if _OUTCOMES[verdict] == "pass":
        _check_pass(test, samples, metric, question)
    return in_words(Convergence(verdict=verdict, summary="", **known), test, question, notes)


def _check_curves(samples: _Sides, metric: str, question: Question) -> list[str]:
    """Raises if the last values cannot be compared. Returns what the user should know of them."""
    firsts = [np.mean([each.curves[metric].values[0] for each in side]) for side in samples]
    if not question.metric and metric == TRAINING_LOSS and not math.isclose(*firsts, rel_tol=_SCALED):
        hint = (
            f"Print a validation loss on both sides, or set {question.option('metric')} to {TRAINING_LOSS}."
        )
        raise _UndecidedError("the sides' training losses begin far apart, as if one were scaled", hint)
    if question.step is not None:
        return []
    ends = [[each.curves[metric].steps[-1] for each in side] for side in samples]
    # The log of a run that is still going would widen the margin. Runs that stop early all differ.
    for side, own in zip(samples, ends, strict=True) if not question.max_seeds else ():
        usual, first = max(own, key=own.count), side[own.index(min(own))]
        if 2 * own.count(usual) > len(own) and min(own) < _CUT_SHORT * usual:
            hint = "Let it end, join it with the log that resumes it, or compare all runs at one --step."
            raise _UndecidedError(f"{first.name} ends at step {min(own):g}, and most runs at {usual:g}", hint)
    if any(len({*each}) > 1 for each in ends):
        return [
            "A side's runs end at several steps."
            + " To compare them at one, give --step." * (not question.is_of_config)
        ]
    old, new = ends[0][0], ends[1][0]
    return [f"It trains for {new:,g} steps, and {question.other} for {old:,g}."] * (old != new)


def _check_pass(test: Test, samples: _Sides, metric: str, question: Question) -> None:
    if test.hinges_on_an_outlier():
        hint = f"Without that run it would not pass. Give {question.option('margin')}."
        raise _UndecidedError(
            f"one run of {question.other} ends far from the others, and widens the margin", hint
        )
    runs = [*samples[0], *samples[1]]
    for name in validation_figures(runs) if metric == TRAINING_LOSS and not question.metric else ():
        if all(name in each.curves for each in runs):
            sign = _SIGNS[direction_of(name, Question())]
            old, new = (sign * np.array([each.curves[name].values[-1] for each in side]) for side in samples)
            if (own := Test(old, new, ONE_LOOK)).difference > own.margin and own.interval()[0] > 0:
                hint = f"Set {question.option('metric')} to the figure that matters."
                raise _UndecidedError(f"its training loss is as good, but its {name} is worse", hint)


def _with_early_ends(side: list[SeedRun]) -> list[SeedRun]:
    """A run without any metric has failed, as a log of a crash shows."""
    return [
        each
        if each.curves or each.failure or each.obstacle
        else each.model_copy(update={"failure": "it has no metric"})
        for each in side
    ]


def _failures(who: str, failed: list[SeedRun], count: int) -> str:
    return f"{len(failed)} of the {count} runs of {who} failed. In {failed[0].name}, {failed[0].failure}."


def _distinct(runs: list[SeedRun]) -> list[SeedRun]:
    """Repeats of one seed are no sample. Runs with a single value may agree by chance."""

    def key(run: SeedRun) -> object:
        values = [value for _, curve in sorted(run.curves.items()) for value in curve.values]
        return repr(values) if values[1:] else id(run)

    return [*{key(each): each for each in runs}.values()]


def _final(run: SeedRun, metric: str, step: float | None) -> float:
    if (value := (curve := run.curves[metric]).at(step)) is None:
        nearest = min(curve.steps, key=lambda each: abs(each - (step or 0)))
        raise UserError(f"--step: {run.name} has no {metric} at step {step:g}. The nearest is {nearest:g}.")
    return value
