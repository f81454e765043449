"""A run's sketches, and how far they are from another run's. Baselines hold both."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from samestep.common.stored import Number, Stored
from samestep.records.double import Array, Doubles

SKETCH_SIZE = 16
COPY = "copy."
"""The names of a model's tensors begin with this if it is not trained, as an EMA is not."""
# A gradient that is this small beside the others is what rounding left of zero, and has no relative error.
_NEGLIGIBLE = 1e-4
# A mean that should be zero holds the rounding of its terms.
SMALLEST_STATE = 1e-3

Rows = Annotated[Doubles, AfterValidator(lambda values: values.reshape(-1, SKETCH_SIZE))]
"""A sketch for each step. NaN stands for not observed, and infinity for any value that is not finite."""


class Sketched(Stored):
    """A trained tensor."""

    shape: list[int]
    initial: Rows
    gradients: Rows
    updates: Rows


class Rank(Stored):
    weights: dict[str, Sketched]
    state: dict[str, Rows]
    """The buffers, saved or not, and the weights that are not trained."""


class Precision(Stored):
    bits: int
    """Of the mantissa of the coarsest precision that the run's matrix products or weights have."""
    weight_bits: int
    """Of the weights that the optimizer updates."""
    layer_bits: int
    """Of the weights that the layers hold in forward. FSDP's mixed precision has fewer here."""
    has_scaler: bool = False


class Sketches(Precision):
    """Of the first step, or in a driven run of all the first steps."""

    losses: Doubles
    """Of all the first steps."""
    ranks: list[Rank]
    dropout: list[str] = []
    """In a driven run, the rates that the script asks for, even if dropout is off."""
    masks: int = 0
    """Stands for the first masks."""

    @property
    def loss_size(self) -> float:
        """Terms that cancel, as normalised advantages do, leave their rounding. The gradient shows them."""
        first = np.array([each.gradients[0] for each in self.ranks[0].weights.values()])
        sizes = np.abs([*self.losses, np.linalg.norm(first[np.isfinite(first)]) / 10])
        return float(sizes[np.isfinite(sizes)].max()) or 1

    def is_whole(self, steps: int) -> bool:
        return len(self.losses) == steps and any(each.weights for each in self.ranks)


class Errors(Stored):
    """A relative error for each step. NaN stands for not observed."""

    overall: Doubles
    by_tensor: dict[str, Doubles]


class Distance(Precision):
    """How far a run is from one that is altered: widened, jittered or repeated."""

    gradients: Errors
    updates: Errors
    losses: Doubles
    initial: Errors | None = None
    state: Errors | None = None
    copies: Errors | None = None
    """Of the part of the state that is a copy of the model, and changes."""
    update_unit: Number | None = None
    """The rounding unit of the weights, as a share of their first update."""


def distance(own: Sketches, altered: Sketches) -> Distance:
    weights = [
        (name, rank.weights.get(name), each)
        for rank, theirs in zip(own.ranks, altered.ranks, strict=False)
        for name, each in theirs.weights.items()
    ]
    state = [
        (name, rank.state[name], each)
        for rank, theirs in zip(own.ranks, altered.ranks, strict=False)
        for name, each in theirs.state.items()
        if name in rank.state
    ]

    def pairs(kind: str) -> Iterator[tuple[str, Array, Array]]:
        for name, old, new in weights:
            rows = getattr(new, kind)
            yield name, getattr(old, kind) if old else np.zeros_like(rows), rows

    copies = [each for each in state if each[0].startswith(COPY) and changes(each[2])]
    initial, update = (
        np.fmax.reduce([np.linalg.norm([each[1:][side][0] for each in pairs(kind)]) for side in (0, 1)])
        for kind in ("initial", "updates")
    )
    with np.errstate(all="ignore"):
        losses = np.abs(own.losses - altered.losses) / altered.loss_size
        return Distance(
            **{name: getattr(own, name) for name in Precision.model_fields},
            gradients=_errors([*pairs("gradients")]),
            updates=_errors([*pairs("updates")]),
            initial=_errors([*pairs("initial")]),
            state=_errors([each for each in state if not each[0].startswith(COPY)], SMALLEST_STATE),
            copies=_errors(copies) if copies else None,
            losses=np.where(np.isfinite(own.losses) & np.isnan(losses), np.inf, losses),
            update_unit=2.0**-own.weight_bits * initial / update,
        )


def changes(rows: Array) -> bool:
    seen = rows[np.isfinite(rows[:, 0])]
    return bool((seen != seen[-1:]).any())


def _errors(pairs: list[tuple[str, Array, Array]], floor: float = 0) -> Errors:
    """A step in which the first run overflowed is NaN. One in which only the second did is infinite."""
    steps = min((len(rows) for _, *both in pairs for rows in both), default=1)
    squares: dict[str, Array] = defaultdict(lambda: np.zeros((2, steps)))
    for name, own, altered in pairs:
        error = np.where(np.isinf(own[:steps]), np.nan, own[:steps] - altered[:steps])
        size = np.nan_to_num(altered[:steps], posinf=0)
        squares[name] += np.square([error, size]).sum(axis=2)
    total = sum(
        (np.where(np.isnan(each) & (each[1] == 0), 0, each) for each in squares.values()),
        np.zeros((2, steps)),
    )
    by_tensor = {
        name: np.where(
            bool(floor) | ((size > _NEGLIGIBLE**2 * total[1]) & ~np.isnan(total[0])),
            np.sqrt(error) / (np.sqrt(size) + floor),
            np.nan,
        )
        for name, (error, size) in squares.items()
    }
    return Errors(overall=np.where(total[0] == 0, 0, np.sqrt(total[0] / total[1])), by_tensor=by_tensor)
