"""Works out the speed gates of one candidate in one case."""

from typing import Any

from samestep.config import matrix
from samestep.config.cases import Case, Cell, Speed
from samestep.config.models import Candidate, SpeedKeys, Suite
from samestep.config.source import Place

# {steps} in a command that is being timed, which must outlast a pair.
TIMED_STEPS = 1000


def keys_of(suite: Suite, candidate: Candidate) -> list[SpeedKeys]:
    """The `speed` keys of the suite, then those of the candidate. Empty if the candidate is not timed."""
    switches = [owner.speed for owner in (suite, candidate) if "speed" in owner.model_fields_set]
    if not switches:
        return [] if suite.step_is == "optimizer" else [SpeedKeys()]
    return [keys for keys in switches if keys] if switches[-1] else []


def demands(layers: list[SpeedKeys], cell: Cell, warmup: int) -> Speed:
    # A budget for all cases can stand in for the default gate. No other gate switches it off.
    settings: dict[str, Any] = {"at_least": 0.0 if any(keys.budget_ms for keys in layers) else 1.0}
    for keys in layers:
        settings |= keys.model_dump(exclude={"per_case"}, exclude_none=True)
        for entry in keys.per_case:
            if matrix.matches(entry.when, cell):
                settings |= entry.model_dump(exclude={"when"}, exclude_none=True)
    return Speed(**settings, warmup=warmup)


def check(suite: Suite, cells: dict[str, Cell], place: Place) -> None:
    owners: dict[Place, Suite | Candidate] = {place: suite}
    owners |= {place.at("candidates", name): each for name, each in suite.candidates.items()}
    for here, owner in owners.items():
        for i, entry in enumerate(owner.speed.per_case if owner.speed else []):
            matrix.select(entry.when, cells, here.at("speed", "per_case", i, "when").as_written())
        if suite.step_is == "optimizer":
            continue
        for key in ("numerics", "tolerance", "baseline"):
            is_allowed = (key, suite.step_is) == ("numerics", "forward")
            if key in owner.model_fields_set and getattr(owner, key) and not is_allowed:
                raise here.at(key).error(f"needs an optimizer, and `step_is` is {suite.step_is}.")
        if isinstance(owner, Candidate) and not (keys_of(suite, owner) or owner.numerics or suite.numerics):
            raise here.error("is checked for nothing: it has no optimizer, and `speed` is off.")
    if not suite.candidates and (suite.speed or (suite.step_is != "optimizer" and not suite.measures)):
        hint = "To time the reference against itself: `candidates: {again: {}}`."
        raise place.error(f"has no candidate to time. {hint}")


def check_work(case: Case, place: Place) -> None:
    for side in case.sides:
        if side.speed and (own := side.samples_per_step) != (usual := case.sides[0].samples_per_step):
            raise place.at("candidates", side.name).error(
                f"has {own} samples in a step and the reference {usual}, so their step times cannot be "
                "compared. Put the batch size in the matrix."
            )
