"""What a plain run is asked to do, and what it gives."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Request:
    argv: tuple[str, ...]
    # The name and text of each file that the run starts with.
    inputs: dict[str, str]
    ranks: int = 1
    seconds: int = 120
    float64: bool = False
    # The relative size of the noise that is put on every gradient.
    jitter: float = 0
    trace_lines: bool = False
    # The run is given up if its first losses are not these.
    first_losses: tuple[float, ...] = ()


@dataclass(frozen=True)
class Outcome:
    # How the run failed, or "" if it came to its end.
    failure: str
    # The loss of each backward pass.
    losses: list[float] = field(default_factory=list)
    # Covers the bits of every loss, model output, final weight, buffer and file, and the printed text.
    digest: str = ""
    # Named arrays for each of "weights", "losses", "validation outputs" and "saved files".
    values: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    # For each file, the number of backward passes before each line first ran.
    executed: dict[str, dict[int, int]] = field(default_factory=dict)
