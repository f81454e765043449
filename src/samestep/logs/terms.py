"""Types that configs and records share with the log reader. It avoids numpy, as every step imports it."""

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


EXACT = Precision(300, 17)
