"""What a run with a focus computed there, tensor by tensor. No baseline holds it."""

from typing import Literal

from samestep.common.stored import Number, Stored

Kind = Literal[
    "operator", "field", "input", "layer", "output", "labels", "loss", "gradient", "weight", "saved"
]
"""An operator's result, or a tensor in one of its roles. A field is one of a loader's batch."""


class Entry(Stored):
    number: int
    kind: Kind
    name: str
    """For what is saved, the file's and the tensor's, on a line each."""
    moments: tuple[Number, Number]
    """The sum, and the sum of squares."""
    size: int
    is_float: bool
    order: Number | None = None
    """For data and for what is saved, a sum that depends on the order of the elements."""
    shape: list[int] = []
    sources: list[int]
    """The numbers of the operators that made its inputs."""
    part: Literal["", "backward", "optimizer"]
    module: str | None = None
    file: str | None = None
    line: int | None = None
    node: str | None = None
    """In backward, the node of the graph that it belongs to. The place is then that of its forward."""
