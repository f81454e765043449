"""The course of a whole run. Baselines hold it, so its fields are only ever added to."""

from typing import Literal, Self

import numpy as np

from samestep.common.stored import Number, Stored
from samestep.probe.whole_run.blocks import weight
from samestep.records.double import Array, Doubles
from samestep.run.spec import Plan, TokenPlace

# A baseline keeps this many steps one by one, and the others in this many growing blocks.
_SINGLE_STEPS, _BLOCKS = 128, 256
_MOST_PAUSES = 64

Sums = tuple[float, Number, Number]
"""Of some tensors: the count of elements, a weighted sum, and the sum of squares."""

STEP_COUNT = "step count (1)"
"""Among what is saved: the count in an optimizer's state."""

UNNAMED = "decimal number"
"""Among the results of a pause, the names of the numbers that were printed without one begin so."""


class Figure(Stored):
    """The numbers that a script printed or logged under one name."""

    values: list[Number]
    unit: float
    """Of the last digit."""
    is_certain: bool
    """Whether its name or its line says that it comes from validation."""
    file: str = ""
    """For an array, where it was saved. The value then stands for all its elements."""


class Validation(Stored):
    """The forwards without a backward that come between two steps, added up."""

    calls: int
    integers: Sums
    floats: Sums
    """Of the inputs."""
    computed_calls: int
    computed_inputs: Sums
    outputs: Sums
    scalars: Sums
    """Of the calls that were computed. Single numbers, such as a mean loss, are kept apart."""
    paired: Number | None = None
    """Changes if a sample gets another's output."""
    unpadded_tokens: Sums = (0, 0, 0)
    unpadded: Sums = (0, 0, 0)
    """Of the computed calls that got tokens: those, and the outputs, without the padding."""
    has_nan: bool = False
    sample_shapes: list[int] = []
    """A digest of each shape that the inputs have beyond their first dimension."""
    weights: list[Number]
    """The sum of squares of each model's weights and buffers."""
    evaluating: list[str]
    dropout: list[str]
    earlier: float = 0
    """The amount of input in all the validations before it."""

    @property
    def amount(self) -> tuple[float, float]:
        return self.integers[0], self.floats[0]


class Prediction(Stored):
    """A model's distribution for one token."""

    token: int | None
    """The one that the sequence went on with, if that was seen."""
    log_probability: Number
    own: int | None
    """The one that the script chose. Another run's may have been put in its place."""
    top: int
    peak: Number | None
    """The norm of the distribution that it was drawn from, after any temperature or cut."""
    sketch: list[Number]
    place: TokenPlace


class Sequence(Stored):
    prompt: list[int]
    predictions: list[Prediction]


class Pause(Stored):
    """What a script does between two steps."""

    after: int
    is_complete: bool = True
    validation: Validation | None = None
    sequences: list[Sequence] = []
    """What the calls of its validation generated. No baseline holds them."""
    scoring: Validation | None = None
    """If there are sequences, the other calls."""
    figures: dict[str, Figure] = {}
    results: dict[str, Figure] = {}
    """What else follows a validation, and need not come from it: saved arrays, and numbers without a name."""
    saved: dict[str, list[Number]] = {}
    """For each part of what it saved, by name and size: the sum of squares."""
    tensors: dict[str, Number] = {}
    """For the first saves and the last: a sum of each tensor. Its key has a line each for the number of
    the save, the file's name, and its own name and shape.
    """
    files: dict[str, str] = {}
    """The name of the file that each part is in."""


class Start(Stored):
    """The state in which a computed step began. Each list has an entry for each rank."""

    weights: list[Number]
    optimizer: list[Number]
    scaler: list[list[float]]
    random: list[dict[str, int]]
    random_after: list[dict[str, int]]
    """The digests of the generators, before and after the step's first forward."""
    batch: int | None
    """Its number in the loader's epoch."""


class Restart(Stored):
    """What only the check of resuming needs."""

    starts: dict[int, Start]
    files: dict[int, list[str]]
    """After each step that was followed by a checkpoint: the files that were written."""
    loaded: dict[str, bool]
    """The files that it loaded, and whether each is one that a protected run wrote."""
    restored: list[str]
    """The generators whose state it set before its first forward."""


class Course(Stored):
    plan: Plan
    """As it was carried out, so that another run can do the same."""
    end: Literal["finished", "stopped", "timeout", "stalled", "crashed"]
    """It is `stopped` where its plan says so."""
    cause: str = ""
    gave_up: bool = False
    """Whether it was the probe that ended it, so that the script itself may be sound."""
    steps: int
    forwards: int = 0
    """How often it called a model, also without an update."""
    series: dict[str, Doubles]
    """By name, a value for each step. It is zero where there is none."""
    edges: Doubles | None = None
    """If values are means over blocks, as in a baseline or a very long run: each block's last step."""
    words: dict[str, list[str]] = {}
    """What the values stand for, in the series that hold the digest of a list of names."""
    pauses: list[Pause] = []
    epochs: list[int] = []
    """A step of each epoch."""
    has_epoch_starts: bool = False
    """Whether those are the first steps."""
    has_skipped: bool = False
    missed: list[int] = []
    """Skipped steps whose batch turned out to be extreme when it was too late to compute them."""
    may_stop_early: bool = False
    """Whether the script shows any sign of ending by its results, which are made up in skipped steps."""
    shapes: str = ""
    """A digest of the sizes of its batches. Runs with the same one get the same answers in skipped steps."""
    bits: int = 23
    """Of the mantissa of the coarsest precision that it computes in."""
    kernel_bits: int | None = None
    """In a wide run, the same of the kernels whose own results were used."""
    restart: Restart | None = None

    @property
    def last_steps(self) -> Array:
        return np.arange(1.0, self.steps + 1) if self.edges is None else self.edges

    @property
    def not_finite_at(self) -> int | None:
        """The first computed step with weights or buffers that are not finite."""
        known = [self.series[name] for name in ("weights", "used weights") if name in self.series]
        places = np.flatnonzero(~np.isfinite(known).all(axis=0)) if known else np.empty(0, int)
        return int(self.last_steps[places[0]]) if len(places) else None

    def values(self, name: str, edges: Array) -> Array:
        """A series, in the blocks that end at these steps. Those are among its own edges."""
        ends = self.last_steps
        own = self.series.get(name, np.zeros(len(ends)))
        if not len(edges) or ends[len(edges) - 1] == edges[-1]:
            return own[: len(edges)]
        stops = np.searchsorted(ends, edges) + 1
        starts, weights = (
            np.concatenate([[0], stops[:-1]]),
            (np.diff(ends, prepend=0) * weight(ends))[: stops[-1]],
        )
        # A single step keeps its bits.
        shares = weights / np.repeat(np.add.reduceat(weights, starts), stops - starts)
        return np.asarray(np.add.reduceat(own[: stops[-1]] * shares, starts))

    def for_baseline(self) -> Self:
        """Of a size that does not grow with the run."""
        edges = self.last_steps
        if self.steps > _SINGLE_STEPS + _BLOCKS:
            later = np.geomspace(_SINGLE_STEPS, self.steps, _BLOCKS).round()
            edges = np.union1d(edges[:_SINGLE_STEPS], edges[np.searchsorted(edges, later)])
        series = {name: self.values(name, edges) for name in self.series}
        computed = [each for each in self.pauses if each.validation and each.validation.computed_calls]
        pauses = _spread(computed) | _spread(self.pauses)
        last = max((after for after in pauses if pauses[after].tensors), default=0)
        pauses |= {
            after: each.model_copy(update={"tensors": {}}) for after, each in pauses.items() if after != last
        }
        plain = [
            pauses[after].model_copy(update={"sequences": [], "scoring": None}) for after in sorted(pauses)
        ]
        return self.model_copy(update={"edges": edges, "series": series, "pauses": plain, "restart": None})

    def after(self, step: int) -> Self:
        """As if it had begun after that step."""
        pauses = [each.model_copy(update={"after": each.after - step}) for each in self.pauses]
        return self.model_copy(
            update={
                "steps": self.steps - step,
                "series": {name: values[step:] for name, values in self.series.items()},
                "pauses": with_earlier_amounts([each for each in pauses if each.after > 0]),
                "epochs": [each - step for each in self.epochs if each > step],
            }
        )


def with_earlier_amounts(pauses: list[Pause]) -> list[Pause]:
    found, earlier = [], 0.0
    for each in pauses:
        own = each.validation and each.validation.model_copy(update={"earlier": earlier})
        scoring = each.scoring and each.scoring.model_copy(update={"earlier": earlier})
        found.append(each.model_copy(update={"validation": own, "scoring": scoring}))
        earlier += sum(own.amount) if own else 0
    return found


def _spread(pauses: list[Pause]) -> dict[int, Pause]:
    places = np.linspace(0, len(pauses) - 1, min(len(pauses), _MOST_PAUSES // 2)).round().astype(int)
    return {pauses[i].after: pauses[i] for i in places}
