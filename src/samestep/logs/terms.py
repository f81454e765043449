"""What configs and records say of a log. Every step of the workflow imports this, so it needs no numpy."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class LogOptions:
    """What the user says of a log."""

    format: str | None = None
    pattern: str | None = None
    loss: str | None = None


@dataclass(frozen=True)
class Precision:
    """The most that the log shows of any loss."""

    decimals: int
    digits: int
    """Significant ones."""

    def unit(self, loss: float) -> float:
        """Of the last digit that such a loss shows."""
        magnitude = math.floor(math.log10(abs(loss))) if loss else -300
        return 10.0 ** min(300, max(-self.decimals, magnitude + 1 - self.digits))


EXACT = Precision(300, 17)
