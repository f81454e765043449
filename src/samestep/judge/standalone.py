"""The outcomes of checks that belong to no case: claims, stored files, and the replaced tools' commands."""

from typing import Literal

from samestep.verify.outcome import Outcome

ClaimVerdict = Literal["reproduced", "truncated", "different", "unavailable"]


def of_checks(*, any_failed: bool = False, any_missing: bool = False) -> Outcome:
    """A failure counts even where other evidence is missing."""
    return "fail" if any_failed else "inconclusive" if any_missing else "pass"


def of_claim(verdict: ClaimVerdict, computed: float | None, is_known_different: bool) -> Outcome:
    """A difference that the claim knows of passes, provided that the figure could be computed."""
    is_excused = is_known_different and computed is not None
    return of_checks(
        any_failed=verdict == "different" and not is_excused, any_missing=verdict == "unavailable"
    )
