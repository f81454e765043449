"""Finds the first bad commit in a line of them, when some cannot be judged."""

from collections.abc import Callable

from samestep.verify.outcome import Outcome


def narrow(count: int, judge: Callable[[int], Outcome]) -> range:
    """The commits that may be the first bad one. The one before the first is good, and the last is bad.

    An inconclusive commit is neither, so the result has more than one where such commits come just before it.
    """
    good, bad, skipped = -1, count - 1, set()
    while untried := [i for i in range(good + 1, bad) if i not in skipped]:
        middle = (good + bad) / 2
        choice = min(untried, key=lambda i: abs(i - middle))
        outcome = judge(choice)
        if outcome == "pass":
            good = choice
        elif outcome == "fail":
            bad = choice
        else:
            skipped.add(choice)
    return range(good + 1, bad + 1)
