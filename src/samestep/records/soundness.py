"""What a run for `samestep check` noted of its sources of chance. See probe/check/chance.py."""

from typing import Literal

from samestep.common.stored import Stored


class Use(Stored):
    source: str
    kind: Literal["unseeded", "seeded", "draw", "set", "another seed", "listing", "delivery", "memory", "nan"]
    process: str
    """Its rank, and which of a loader's workers it is."""
    file: str | None = None
    line: int | None = None
    value: int = 0
    """A digest of a line's seeds, a hash seed that changes the script's sets, or a count of NaNs."""
    size: int = 0
    """Of the array with those NaNs, or how many seeds the digest is of."""
    how: str = ""
    """The function or the argument by which workers deliver in any order."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"
