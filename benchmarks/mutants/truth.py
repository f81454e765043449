"""Decides from plain runs whether a mutant keeps the bits, changes the training, or cannot be told.

A difference is more than rounding if it is still there when both sides run in float64, and is there far
larger than the effect of float32's rounding. That effect is measured, with noise on the reference's
gradients. A mutant that acts only in a narrow dtype cannot be told from a change of precision.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from outcome import Outcome

CHANGES, KEEPS, LEFT_OUT = "changes", "keeps", "left out"
_FLOAT32_ROUNDING = 2.0**-23
# How many times the effect of rounding a difference must be, and the least that it must be anyway.
_MARGIN, _LEAST = 30, 1e-5
# A failure before this many backward passes is one that anybody would notice.
_AT_ONCE = 3
# Arrays that are nearly zero hold mostly rounding, so their size counts as at least this.
_SMALLEST_SIZE = 1e-3
_SUBTLE = 0.01

# Runs one side, and takes the fields `float64` and `jitter` of a request.
Side = Callable[..., Outcome]


@dataclass(frozen=True)
class Truth:
    kind: str
    reason: str
    evidence: str = ""
    is_late: bool = False


def decide(reference: Side, mutant: Side, has_scaler: bool) -> Truth:
    ours, theirs = reference(), mutant()
    if theirs.failure:
        if len(theirs.losses) < _AT_ONCE:
            return Truth(LEFT_OUT, "fails at once", theirs.failure)
        return Truth(CHANGES, "fails late", f"after {len(theirs.losses)} backward passes it {theirs.failure}")
    if theirs.digest == ours.digest:
        return Truth(KEEPS, "same bits")
    if not theirs.losses:
        return Truth(LEFT_OUT, "fails at once", "no backward pass")
    if not all(np.isfinite(each).all() for each in theirs.values["weights"].values()):
        return Truth(CHANGES, "weights not finite")
    found = {part: size for part, size in distances(ours, theirs).items() if size > _LEAST / 10}
    # The losses are seen after a GradScaler, and another scale is no other training.
    if has_scaler or _only_rescaled(ours.losses, theirs.losses):
        found.pop("losses", None)
    if not found:
        return Truth(LEFT_OUT, "differs only in last bits, printed text or the files' names and counters")
    wide, their_wide = reference(float64=True), mutant(float64=True)
    if not wide.failure and not their_wide.failure:
        noises = _by_array(wide, reference(float64=True, jitter=_FLOAT32_ROUNDING))
        for part, arrays in _by_array(wide, their_wide).items():
            for name, size in arrays.items() if part in found else ():
                if size > max(_LEAST, _MARGIN * (noise := noises[part].get(name, 0))):
                    sizes = f"by {found[part]:.1e}, in float64 by {size:.1e}, noise {noise:.1e}"
                    return Truth(CHANGES, f"other {part}", sizes)
    return Truth(LEFT_OUT, "may be rounding")


def is_late(reference: Outcome, mutant: Outcome) -> bool:
    """Whether the losses have the same bits for the first half of the run."""
    half = len(reference.losses) // 2
    return reference.losses[:half] == mutant.losses[:half]


def is_subtle(reference: Outcome, mutant: Outcome) -> bool:
    return max(distances(reference, mutant).values()) < _SUBTLE


def distances(first: Outcome, second: Outcome) -> dict[str, float]:
    """The largest relative difference of an array, in each part of the outcomes."""
    return {part: max(own.values(), default=0) for part, own in _by_array(first, second).items()}


def _by_array(first: Outcome, second: Outcome) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = {}
    for part, ours in first.values.items():
        theirs = {} if second.failure else second.values[part]
        if not second.failure and part == "weights" and _shapes(ours) != _shapes(theirs):
            found[part] = {}  # They cannot be paired. If that matters, the losses show it.
        elif second.failure or (ours and not theirs):
            found[part] = dict.fromkeys([*ours] or [""], math.inf)
        else:
            found[part] = {name: _distance(ours[name], theirs[name]) for name in ours if name in theirs}
    return found


def _only_rescaled(first: list[float], second: list[float]) -> bool:
    """Whether the losses differ only by powers of two."""
    return [math.frexp(each)[0] for each in first] == [math.frexp(each)[0] for each in second]


def _shapes(arrays: dict[str, np.ndarray]) -> list[int]:
    return [each.size for each in arrays.values()]


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    if first.size != second.size or (np.isfinite(first) != np.isfinite(second)).any():
        return math.inf
    first, second = first[np.isfinite(first)], second[np.isfinite(second)]
    if not first.size:
        return 0.0
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.mean((first - second) ** 2)) / (np.sqrt(np.mean(first**2)) + _SMALLEST_SIZE))
