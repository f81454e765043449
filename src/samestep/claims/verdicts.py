"""results/reproduction.json. Its fields are only ever added to."""

import math
from decimal import Decimal
from typing import Literal

from samestep.common.stored import Number, Stored
from samestep.judge.standalone import ClaimVerdict
from samestep.verify.outcome import Outcome, worst

WORDS: dict[ClaimVerdict, str] = {
    "reproduced": "reproduced",
    "truncated": "reproduced only by truncation",
    "different": "different",
    "unavailable": "logs unavailable",
}


class CheckedFigure(Stored):
    name: str
    verdict: ClaimVerdict
    outcome: Outcome
    """A difference fails, unless the claim says that it is known."""
    published: str
    computed: Number | None
    runs: dict[str, Number]
    """Each log's own value."""
    formula: str
    note: str

    @property
    def words(self) -> str:
        is_known = self.verdict == "different" and self.outcome == "pass"
        return WORDS[self.verdict] + (", as is known" if is_known else "")

    @property
    def shown(self) -> str:
        """The computed value, with two more digits than were published."""
        return "" if self.computed is None else f"{self.computed:.{max(0, _decimals(self.published) + 2)}f}"


class CheckedClaims(Stored):
    file: str
    title: str
    source: str
    logs: str
    """Where they were read."""
    figures: list[CheckedFigure]
    warnings: list[str]

    @property
    def outcome(self) -> Outcome:
        return worst(figure.outcome for figure in self.figures)


class Reproduction(Stored):
    format_version: Literal[1] = 1
    outcome: Outcome
    counts: dict[ClaimVerdict, int]
    claims: list[CheckedClaims]

    @property
    def headline(self) -> str:
        total = sum(self.counts.values())
        parts = [f"{count} {WORDS[verdict]}" for verdict, count in self.counts.items() if count]
        return f"of {total} figure{'s' * (total != 1)}, {', '.join(parts)}."


def verdict_of(published: str, computed: float) -> ClaimVerdict:
    if not math.isfinite(computed):
        return "different"
    # In units of the last printed digit, away from zero. A tie may have been rounded either way.
    excess = (computed - float(published)) * 10.0 ** _decimals(published) * math.copysign(1, computed)
    slack = min(1e-12 * abs(computed) * 10.0 ** _decimals(published), 1e-3)
    if abs(excess) <= 0.5 + slack:
        return "reproduced"
    return "truncated" if 0 < excess < 1 - slack else "different"


def _decimals(published: str) -> int:
    return -int(Decimal(published).as_tuple().exponent)
