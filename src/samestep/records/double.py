"""What a run in float64 showed of its first steps. Baselines hold it, so fields are only ever added."""

import base64
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, PlainSerializer, PlainValidator

from samestep.common.stored import Number, Stored

Array = NDArray[np.float64]


def _unpack(value: Any) -> Array:
    return np.frombuffer(base64.b64decode(value), "<f8") if isinstance(value, str) else np.array(value, float)


def _pack(values: Array) -> str:
    return base64.b64encode(values.astype("<f8").tobytes()).decode()


Doubles = Annotated[Array, PlainValidator(_unpack), PlainSerializer(_pack)]
Totals = Annotated[Doubles, AfterValidator(lambda values: values.reshape(-1, 3))]
"""A row for each step: two weighted sums, and the sum of squares. NaN stands for not observed."""
Moments = Annotated[Doubles, AfterValidator(lambda values: values.reshape(-1, 2))]
"""A row for each step: the sum, and the sum of squares."""


class Weight(Stored):
    """A trained tensor. Its shards are added up, and its replicas count once."""

    name: str
    size: int
    initial: Totals
    gradients: Totals
    """As the optimizer got them."""
    raw: Doubles
    """The gradient's sum of squares when backward ended, before any clipping."""
    updates: Totals
    stages: list[int]
    groups: list[int | None]
    """Its place among each stage's groups."""
    drifts_at: int | None = None
    """The step at which ranks that began with the same values of it stopped agreeing."""
    is_unreduced: bool = False
    """Whether its gradient differed between those ranks."""


class Untrained(Stored):
    """A tensor that changes without an optimizer."""

    values: Moments
    in_copy: bool
    """Whether it is in a model that is not trained, such as an EMA."""


class Stage(Stored):
    """The work that leads to one update. A GAN's step has two."""

    loss: Number | None
    seen: dict[str, tuple[Number, Number]]
    """The moments of the models' inputs and the layers' outputs, in the order of forward."""
    dropout: dict[str, int]
    """For each rate, how many values it was applied to."""
    masks: list[int]
    """Stands for the dropout masks."""
    limits: list[Number]
    """Those that the gradients were clipped to."""
    norms: list[Number]
    """The gradients' norms that the clipping found."""
    backwards: int
    groups: list[dict[str, str]]
    """The optimizers' hyperparameters."""


class KernelError(Stored):
    """How far one of a kernel's results is from float64, in the ordinary dtypes and on the inputs it got."""

    tensor: str
    error: Number
    plain: Number
    """The same for plain torch in those dtypes."""
    is_sure: bool
    """Whether a wider dtype has shown that the mathematics is the kernel's, and not just like it."""


class Kernel(Stored):
    """The forward or the backward of code that the wide run could not see into."""

    name: str
    bits: int
    """Of the mantissa of the coarsest dtype that it computed in there."""
    own_bits: int
    """The same in the ordinary run."""
    has_floor: bool
    """Whether its own results were used, with their rounding. Otherwise its mathematics replaced it."""
    is_quantized: bool
    resembles: str | None
    errors: list[KernelError]


class KernelCall(Stored):
    name: str
    is_forward: bool
    is_replaced: bool
    after: str | None
    """In forward, the last layer that had ended."""
    inputs: Moments
    outputs: Moments


class Double(Stored):
    """One wide run."""

    ranks: int
    halves: int
    """How often the script asked for half precision without autocast."""
    steps: list[list[Stage]]
    weights: list[Weight]
    """In the order of forward."""
    untrained: dict[str, Untrained]
    unchanged: list[str] = []
    """The names of the tensors that are not trained and never change."""
    settings: dict[str, str]
    """The modules' own, such as a norm's epsilon."""
    kinks: int | None = None
    """How many numbers went through a ReLU or the like in the first step."""
    width: int = 64
    quantized: list[str] = []
    """The dtypes of 8 bits that it casts numbers to."""
    kernels: list[Kernel] = []
    calls: list[KernelCall] = []
    """Those of the first step."""

    @property
    def dtype(self) -> str:
        return f"float{self.width}"

    @property
    def coarsest_bits(self) -> int:
        return min(
            (each.bits for each in self.kernels if each.has_floor), default=52 if self.width == 64 else 23
        )

    @property
    def is_rounded(self) -> bool:
        """Whether another run of the same mathematics may differ by more than float64's rounding."""
        return self.width < 64 or any(each.has_floor for each in self.kernels)
