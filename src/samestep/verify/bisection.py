"""Finds the first bad commit in a line of them, when some cannot be judged."""

from collections.abc import Callable

from samestep.verify.outcome import Outcome


def narrow(count: int, judge: Callable[[int], Outcome]) -> range:
    """The indices of the commits that may be the first bad one, given that the last of `count` is bad.

    There are several only if inconclusive commits come just before the first one that is known to be bad.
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
