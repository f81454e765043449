"""What a run with a focus computed there, tensor by tensor. No baseline holds it."""

from typing import Literal

from samestep.common.stored import Number, Stored

Kind = Literal[
    "operator",
    "field",
    "input",
    "layer",
    "output",
    "labels",
    "loss",
    "gradient",
    "weight",
    "saved",
    "birth",
    "varies",
    "unwritten",
]
"""An operator's result, or a tensor in one of its roles. A field is one of a loader's batch.

The last three are what `check` seeks: an operator that makes a NaN, varies, or reads unwritten memory.
"""


class Entry(Stored):
    number: int
    kind: Kind
    name: str
    """For what is saved, the file's and the tensor's, on a line each."""
    moments: tuple[Number, Number] = (0, 0)
    """The sum, and the sum of squares."""
    size: int = 0
    is_float: bool = True
    order: Number | None = None
    """For data and for what is saved, a sum that depends on the order of the elements."""
    shape: list[int] = []
    sources: list[int] = []
    """The numbers of the operators that made its inputs."""
    part: Literal["", "backward", "optimizer"]
    module: str | None = None
    file: str | None = None
    line: int | None = None
    node: str | None = None
    """In backward, the node of the graph that it belongs to. The place is then that of its forward."""
    rank: int = 0
    note: str = ""
    """For a birth, what in the inputs caused it. It has no name if it came from outside torch."""
    is_nan: bool = False
    count: int = 0
    """Of the NaNs that came from outside."""
    reaches: str = ""
    has_remedy: bool = False
    """Whether an operator that varies stops doing so under torch's deterministic algorithms."""
    taken_at: tuple[str, int] | None = None
    """The line that took the memory."""
