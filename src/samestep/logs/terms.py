"""Types that configs and records share with the log reader. It avoids numpy, as every step imports it."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class LogOptions:
    """How the user asks for a log to be read."""

    format: str | None = None
    pattern: str | None = None
    loss: str | None = None


@dataclass(frozen=True)
class Precision:
    """The most digits that a log prints of any loss."""

    decimals: int
    digits: int
    """Significant digits."""

    def unit(self, loss: float) -> float:
        """The value of the last printed digit of this loss, such as 0.01 for 2.50."""
        magnitude = math.floor(math.log10(abs(loss))) if loss else -300
        return 10.0 ** min(300, max(-self.decimals, magnitude + 1 - self.digits))


EXACT = Precision(300, 17)
