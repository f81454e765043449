"""The verdict on whether a candidate ends as well as its reference, from runs with several seeds."""

import math
from typing import Any

import numpy as np

from samestep.common.errors import UserError
from samestep.config.cases import Question
from samestep.records.seed_runs import TRAINING_LOSS, SeedRun
from samestep.verify.convergence.metrics import chosen_metric, direction_of
from samestep.verify.convergence.models import Convergence, Reach
from samestep.verify.convergence.quality import band, reach
from samestep.verify.convergence.statistics import LOOKS, ONE_LOOK, Test, error_rate
from samestep.verify.outcome import Outcome

_OUTCOMES: dict[str, Outcome] = {
    "better": "pass",
    "same": "pass",
    "worse": "fail",
    "inconclusive": "inconclusive",
}
_SCALED = 0.3
_CUT_SHORT = 0.9
_VARY = "Put {seed} into the command, where the script takes its seed."


def judge_convergence(old: list[SeedRun], new: list[SeedRun], question: Question) -> Convergence:
    found = _judge(old, new, question)
    return found.model_copy(update={"outcome": _OUTCOMES[found.verdict]})


def _judge(old: list[SeedRun], new: list[SeedRun], question: Question) -> Convergence:
    sides = _with_early_ends(old), _with_early_ends(new)
    sound = [[each for each in side if not each.failure] for side in sides]
    failed = [[each for each in side if each.failure] for side in sides]
    known: dict[str, Any] = {"runs": tuple(map(len, sound)), "failed": tuple(map(len, failed))}
    notes = [
        _failures(who, own, len(side))
        for who, own, side in zip(("the reference", "the candidate"), failed, sides, strict=True)
        if own
    ]
    if sound[0] and len(failed[1]) * len(old) > len(failed[0]) * len(new):
        return Convergence(
            verdict="worse",
            summary="is worse than the reference: it fails more often",
            details=notes,
            **known,
        )
    if not (sound[0] and sound[1]):
        return Convergence(
            verdict="inconclusive",
            summary="cannot be judged: a side has no run that ends well",
            details=notes,
            **known,
        )
    metric = chosen_metric([*sound[0], *sound[1]], question)
    known |= {"metric": metric, "better": (better := direction_of(metric, question))}
    samples = [_distinct(side) for side in sound]
    known["runs"] = tuple(map(len, samples))
    if repeats := sum(map(len, sound)) - sum(map(len, samples)):
        notes.append(f"{repeats} of the runs only repeat another, and were left out.")
    known["finals"] = finals = tuple(
        [_final(each, metric, question.step) for each in side] for side in samples
    )
    if min(map(len, samples)) < 2:
        summary = "cannot be judged: " + (
            "a side's seeds give the same run" if repeats else "each side needs two runs or more"
        )
        return Convergence(
            verdict="inconclusive",
            summary=summary,
            details=[*notes, *[_VARY] * bool(repeats and question.max_seeds)],
            **known,
        )
    firsts = [np.mean([each.curves[metric].values[0] for each in side]) for side in samples]
    if not question.metric and metric == TRAINING_LOSS and not math.isclose(*firsts, rel_tol=_SCALED):
        summary = "cannot be judged: the sides' training losses begin far apart, as if one were scaled"
        hint = "Print a validation loss on both sides. Or, to compare these all the same, set "
        hint += f"{question.option('metric')} to {TRAINING_LOSS}."
        return Convergence(verdict="inconclusive", summary=summary, details=[*notes, hint], **known)
    ends = [{each.curves[metric].steps[-1] for each in side} for side in samples]
    if question.step is None and not question.max_seeds and (cut := _cut_short(samples, metric)):
        hint = "Leave it out if it is no whole run, or compare all runs at one step with --step."
        return Convergence(verdict="inconclusive", summary=cut, details=[*notes, hint], **known)
    if question.step is None and not question.is_of_config and any(len(each) > 1 for each in ends):
        notes.append("A side's runs end at several steps. To compare them at one, give --step.")
    sign, rate = 1 if better == "lower" else -1, error_rate(len(new)) if question.max_seeds else ONE_LOOK
    test = Test(sign * np.array(finals[0]), sign * np.array(finals[1]), rate, question.margin)
    target = sign * (float(test.expected.mean()) + test.margin)
    curves = [[each.curves[metric] for each in side] for side in samples]
    found = Convergence(
        verdict=test.verdict()
        if test.margin and np.isfinite([*finals[0], *finals[1]]).all()
        else "inconclusive",
        means=(float(np.mean(finals[0])), float(np.mean(finals[1]))),
        difference=sign * test.difference,
        interval=tuple(sorted(sign * each for each in test.interval())),
        confidence=1 - 2 * rate,
        margin=test.margin,
        target=target,
        to_quality=tuple(reach(each, target, sign) for each in curves),
        bands=tuple(map(band, curves)),
        summary="",
        **known,
    )
    return _in_words(found, test, question, notes)


def _with_early_ends(side: list[SeedRun]) -> list[SeedRun]:
    """A run without any metric has failed, as a log of a crash shows."""
    return [
        each if each.curves or each.failure else each.model_copy(update={"failure": "it has no metric"})
        for each in side
    ]


def _cut_short(sides: list[list[SeedRun]], metric: str) -> str | None:
    """A log of a run that crashed, or is still going, would widen the margin. Early stops all differ."""
    for side in sides:
        ends = [each.curves[metric].steps[-1] for each in side]
        usual, first = max(ends, key=ends.count), side[ends.index(min(ends))]
        if 2 * ends.count(usual) > len(ends) and min(ends) < _CUT_SHORT * usual:
            return f"cannot be judged: {first.name} ends at step {min(ends):g}, and most runs at {usual:g}"
    return None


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


def _in_words(found: Convergence, test: Test, question: Question, notes: list[str]) -> Convergence:
    assert found.means
    assert found.interval
    digits = (
        max(0, 1 - math.floor(math.log10(size)))
        if 0 < (size := min(test.margin, np.ptp(found.interval)) or test.margin) < math.inf
        else 4
    )
    name = "smoothed training loss" if found.metric == TRAINING_LOSS else found.metric
    at = "last" if question.step is None else f"step {question.step:g}'s"
    low, high = (f"{each:+.{digits}f}" for each in found.interval)
    why = "as given" if question.margin else "twice the reference's deviation over seeds"
    old, new = (
        f"{mean:.{digits + 1}f} over {runs} runs" for mean, runs in zip(found.means, found.runs, strict=True)
    )
    interval = f"{low} to {high} at {100 * (found.confidence or 0):.3g}%"
    details = [
        f"Its {at} {name} is {new}, and the reference's {old}.",
        f"The difference is {found.difference:+.{digits}f} ({interval}).",
        f"The margin is {test.margin:.{digits}f}, {why}.",
        *_to_quality(found, digits + 1),
        *notes,
    ]
    summaries = {
        "better": "ends better than the reference",
        "same": "ends as well as the reference: it is no worse than the margin",
        "worse": "ends worse than the reference, by more than the margin",
        "inconclusive": "was not shown to end within the margin, nor beyond it",
    }
    more = None
    if found.verdict == "inconclusive" and not test.margin:
        details.append(
            f"The reference's runs all end with the same {name}, so give {question.option('margin')}."
        )
    elif found.verdict == "inconclusive" and (needed := test.seeds_needed(bool(question.max_seeds))):
        more = needed - min(found.runs)
        flag = f", with {question.option('max_seeds')} at {needed}" if question.max_seeds else ""
        details.append(f"About {more} more seeds a side are likely to decide it{flag}.")
    elif found.verdict == "inconclusive":
        details.append(
            f"The difference is so near the margin that {max(LOOKS)} seeds a side are unlikely to decide it."
        )
    return found.model_copy(
        update={"summary": summaries[found.verdict], "details": details, "more_seeds": more}
    )


def _to_quality(found: Convergence, digits: int) -> list[str]:
    def amount(mean: float, interval: tuple[float, float] | None, unit: str, places: int) -> str:
        spread = f" ({interval[0]:,.{places}f} to {interval[1]:,.{places}f})" if interval else ""
        return f"{mean:,.{places}f} {unit}{spread}"

    def needs(own: Reach, runs: int) -> str:
        if own.steps is None:
            return f"never reaches {found.target:.{digits}f}"
        time = f" and {amount(own.seconds, own.seconds_interval, 's', 1)}" if own.seconds is not None else ""
        share = f", in the {own.runs} of {runs} runs that get there" if own.runs < runs else ""
        steps = amount(own.steps, own.steps_interval, "steps", 0)
        return f"reaches {found.target:.{digits}f} in {steps}{time}{share}"

    if not found.to_quality:
        return []
    old, new = map(needs, found.to_quality, found.runs)
    return [f"It {new}.", f"The reference {old}."]
