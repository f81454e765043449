"""How long a pair of processes is timed, and how many steps a turn has."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from samestep.run.pair import Pair

FEWEST_STEPS = 10
"""In a pair, and in a turn on a device."""
FEWEST_IN_SHORT_SCRIPT = 6
FIRST_PAIR_STEPS = 50
DEVICE_WARMUP_STEPS = 3
# The pace of a shared machine changes within 50 ms. Shorter turns than these leave the caches cold.
_TURN_SECONDS, _TURN_SECONDS_OF_ONE_THREAD = 0.05, 0.02
# A device's queue empties at the end of a turn, and a worker's reads complete between turns.
_LONG_TURN_SECONDS = 0.3
_TIMING_TO_STARTUP = 5
_LONG_PAIR_SECONDS, _SHORT_PAIR_SECONDS = 3.0, 1.5
_LONG_PAIRS = 2
# The part of a pair's time from which a single step's extra cost matters.
_NOTABLE_COST = 0.01


def pair_seconds(earlier: Sequence[Pair], startup: float, share: float) -> float:
    """Most of a pair's `share` of the time goes to timing, and not to `startup`, warm-up and ending.

    Only more pairs average out the luck of a process, so they are short once rare costs can be looked for.
    """
    can_look = len(earlier) >= _LONG_PAIRS and all(side.times_each_step for side in earlier[-1].sides)
    least = _SHORT_PAIR_SECONDS if can_look else _LONG_PAIR_SECONDS
    return min(max(_TIMING_TO_STARTUP * startup, least), max(share - startup, share / 4))


def steps_to_rare_cost(pairs: Sequence[Pair]) -> int:
    """The steps up to the last one at which a side takes notably longer, in most pairs that timed it."""
    pairs = [pair for pair in pairs if all(side.times_each_step for side in pair.sides)]
    extras: dict[int, list[float]] = defaultdict(list)
    for pair in pairs:
        old, new = map(pair.timed_step_seconds, (0, 1))
        for step, (one, other) in enumerate(zip(old, new, strict=True), 1 + pair.steps(0, pair.warmup)):
            extras[step].append(other - one)
    least = _NOTABLE_COST * max((pair.timed_seconds(0) for pair in pairs), default=0)
    costly = [
        step
        for step, each in extras.items()
        if each[1:] and (statistics.median_low(each) > least or statistics.median_high(each) < -least)
    ]
    return min(max(costly), max(pair.timed_steps for pair in pairs)) if costly else 0


def pair_steps(seconds: float, pair: Pair, fewest: int) -> tuple[int, int]:
    """How many steps of both sides take about so long, and a round number that this is a multiple of.

    Scripts do things at round intervals, and all pairs time the same steps. With any other count,
    a cost that is paid every tenth step would be counted too often or too seldom.
    """
    later = pair.rounds // 2
    both = 2 * statistics.fmean(pair.seconds(side, later) for side in range(len(pair.sides)))
    steps = seconds * pair.steps(later) / max(both, 1e-7)
    unit = 100 if steps > 100 else 50 if steps > 35 else FEWEST_STEPS
    return unit * max(round(steps / unit), math.ceil(fewest / unit)), unit


def turn_steps(pair: Pair, left: int, cycle: int, queue: int) -> int:
    """The steps of the next turn, when the pair has `left` to go. A turn should be whole `cycle`s.

    `queue` is the fewest steps of a turn on a device, and 0 on CPU. A turn ends by waiting for the device,
    so a shorter one would hide that the script itself waits for it in each step.
    """
    if queue and pair.steps() < DEVICE_WARMUP_STEPS:
        return 1
    wanted = _TURN_SECONDS_OF_ONE_THREAD if all(side.waits for side in pair.sides) else _TURN_SECONDS
    wanted = _LONG_TURN_SECONDS if cycle or queue else wanted
    later = pair.rounds // 2
    step = max(pair.seconds(side, later) for side in range(len(pair.sides))) / pair.steps(later)
    # Turns grow slowly, or a short script would end within the first.
    steps, cycle = min(wanted / max(step, 1e-7), pair.steps() / 4), cycle or 1
    size = max(1, round(steps / cycle), math.ceil(queue / cycle)) * cycle
    if left - size >= queue or queue == FEWEST_IN_SHORT_SCRIPT:
        return size
    return left if left >= queue else left + FEWEST_STEPS
