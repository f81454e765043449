"""The verdict on final quality, in words."""

import math

import numpy as np

from samestep.config.cases import Question
from samestep.records.seed_runs import TRAINING_LOSS
from samestep.verify.convergence.models import Convergence, Reach
from samestep.verify.convergence.statistics import LOOKS, Test


def in_words(found: Convergence, test: Test, question: Question, notes: list[str]) -> Convergence:
    assert found.means
    assert found.interval
    digits = (
        max(0, 1 - math.floor(math.log10(size)))
        if 0 < (size := min(test.margin, np.ptp(found.interval)) or test.margin) < math.inf
        else 4
    )
    name = "smoothed training loss" if found.metric == TRAINING_LOSS else found.metric
    name = f"last {name}" if question.step is None else f"{name} at step {question.step:g}"
    low, high = (f"{each:+.{digits}f}" for each in found.interval)
    why = "as given" if question.margin else f"twice {question.other}'s deviation over seeds"
    old, new = (
        f"{mean:.{digits + 1}f} over {runs} runs" for mean, runs in zip(found.means, found.runs, strict=True)
    )
    interval = f"{low} to {high} at {100 * (found.confidence or 0):.3g}%"
    details = [
        f"Its {name} is {new}, and {question.other}'s {old}.",
        f"The difference is {found.difference:+.{digits}f} ({interval}).",
        f"The margin is {test.margin:.{digits}f}, {why}.",
        *_to_quality(found, digits + 1, question.other),
        *notes,
    ]
    summaries = {
        "better": f"ends better than {question.other}",
        "same": f"ends as well as {question.other}: it is no worse than the margin",
        "worse": f"ends worse than {question.other}, by more than the margin",
        "inconclusive": "was not shown to end within the margin, nor beyond it",
    }
    more = None
    if found.verdict == "inconclusive" and not test.margin:
        details.append(
            f"All runs of {question.other} have the same {name}, so give {question.option('margin')}."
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


def _to_quality(found: Convergence, digits: int, other: str) -> list[str]:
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
    return [f"It {new}.", f"{other.capitalize()} {old}."]
