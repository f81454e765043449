"""An open-loop trace. Baselines hold it, so its fields are only ever added to."""

import base64
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, PlainSerializer, PlainValidator

from samestep.common.stored import Number, Stored
from samestep.records.course import Course, Followed
from samestep.records.double import Double, Widened
from samestep.records.work import Work

SKETCH_SIZE = 16
_REPEATS = 1e-8
Array = NDArray[np.float64]


def _unpack(value: Any) -> Array:
    """Rounded to float32 at once, so that a trace is the same before and after it is stored."""
    with np.errstate(over="ignore"):
        packed = (
            np.frombuffer(base64.b64decode(value), "<f4") if isinstance(value, str) else np.float32(value)
        )
    return np.asarray(packed, np.float64)


def _pack(values: Array) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


Floats = Annotated[Array, PlainValidator(_unpack), PlainSerializer(_pack)]
Sketches = Annotated[Floats, AfterValidator(lambda values: values.reshape(-1, SKETCH_SIZE))]
"""A row for each step. NaN stands for not observed, and infinity for any value that is not finite."""


class Parameter(Stored):
    shape: list[int]
    bits: int
    """Of the mantissa of the weight that the optimizer updates, which may be a master copy."""
    initial_bits: int
    """Of the model's own weight."""
    initial: Sketches
    gradients: Sketches
    updates: Sketches


class Buffer(Stored):
    shape: list[int]
    bits: int
    values: Sketches
    """A single row if it never changed."""
    in_copy: bool = False
    """Whether it is a weight or buffer of a model that no optimizer holds, such as an EMA."""


class TraceStep(Stored):
    loss: Number
    inputs: dict[str, Floats]
    """For each tensor that the model was given: a sketch, then the sum of squares."""
    outputs: dict[str, Number]
    """Each layer's sum of squares, in the order of forward."""
    draws: list[int] | None
    """Identifies the random numbers that forward drew. Absent if forward could not be watched."""
    clipping: list[Number]
    """The factors by which the gradients were shrunk."""


class Noise(Stored):
    """How far rounding moves each thing at each step, as a distance."""

    repeatable: bool
    """Whether a second run gave the same bits."""
    losses: Floats
    clipping: Floats
    outputs: dict[str, Floats]
    gradients: dict[str, Floats]
    backward: dict[str, Floats]
    """The same as `gradients`, when only backward rounds differently."""
    updates: dict[str, Floats]
    buffers: dict[str, Floats]


class Trace(Stored):
    version: int
    """Of the sketch and the signal. Only traces of one version compare."""
    bits: int
    """Of the mantissa of the coarsest precision that the run computes in."""
    loss_bits: int
    steps: list[TraceStep]
    parameters: dict[str, Parameter]
    """Rank 0's, in the order of forward."""
    other_ranks: dict[int, dict[str, Parameter]] = {}
    """The parameters in which another rank differs from rank 0."""
    buffers: dict[str, Buffer]
    dropout: list[float] = []
    """The rates of its dropout layers, even if dropout was off."""
    noise: Noise | None = None
    """Present if the trace is calibrated."""

    def losses(self) -> Array:
        return np.array([step.loss for step in self.steps])

    def parameter(self, name: str, rank: int) -> Parameter:
        return self.other_ranks.get(rank, {}).get(name) or self.parameters[name]


class Obstacle(Stored):
    """Why there is no trace to judge by."""

    reason: Literal["not_traceable", "unseeded", "nondeterministic"]
    summary: str
    """Continues a sentence whose subject is the run."""
    details: list[str] = []


TraceResult = Trace | Obstacle


NO_TRACE = Obstacle(
    reason="not_traceable", summary="has other bits, and could not be traced when it was made"
)


class TracePair(Stored):
    """What was run beyond the ordinary runs, to compare two sides."""

    expected: TraceResult = NO_TRACE
    actual: TraceResult = NO_TRACE
    widened: tuple[Widened, Widened] | None = None
    """The expected side's first. Absent where one is a baseline that was made without."""
    made_deterministic: bool = False
    dropout_turned_off: bool = False
    """These two say which remedies the runs in open loop needed."""
    followed: Followed | None = None
    work: tuple[Work | None, Work | None] | None = None
    refusal: str = ""
    """Why protection stopped one of these runs. None of them then counts."""


class Calibrated(Stored):
    """What a new baseline holds beyond its record."""

    trace: TraceResult
    widened: Widened
    courses: list[Course] = []
    work: Work | None = None

    @property
    def obstacle(self) -> Obstacle | None:
        """Why open loop failed, if float64 cannot stand in for it."""
        double = self.widened.double
        repeats = isinstance(double, Double) and double.noise is not None and double.noise[0] < _REPEATS
        return self.trace if isinstance(self.trace, Obstacle) and not repeats else None
