"""Works out which sides take their results from a log, and how that log is read."""

from typing import Literal

from samestep.common.errors import UserError
from samestep.config import speed
from samestep.config.cases import LogSource
from samestep.config.models import Reference, Suite
from samestep.config.source import Place
from samestep.logs.terms import LogOptions

_KEYS = ("log_format", "log_pattern", "log_loss")


def kind(suite: Suite, side: Reference) -> Literal["log", "output", "probe"]:
    if side.log or (suite.log and not side.command):
        return "log"
    return "output" if (suite.read_output if side.read_output is None else side.read_output) else "probe"


def source_of(suite: Suite, side: Reference, files: str | None) -> LogSource | None:
    if kind(suite, side) == "probe":
        return None
    limited = "steps" in suite.model_fields_set or "probe" in _kinds(suite)
    owner = side if side.log_format or side.log_pattern else suite
    reading = LogOptions(owner.log_format, owner.log_pattern, side.log_loss or suite.log_loss)
    return LogSource(files, reading, suite.steps if limited else None)


def check(suite: Suite, place: Place) -> None:
    owners: dict[Place, Suite | Reference] = {place: suite, place.at("reference"): suite.reference}
    owners |= {place.at("candidates", name): side for name, side in suite.candidates.items()}
    kinds = _kinds(suite)
    for here, owner in owners.items():
        if owner.log and owner.command:
            hint = "To read what it prints: `read_output: true`."
            raise here.at("log").error(f"stands in place of a command. {hint}")
        for key in (key for key in _KEYS if getattr(owner, key)):
            if ({kind(suite, owner)} if isinstance(owner, Reference) else kinds) == {"probe"}:
                raise here.at(key).error("needs `log`, or `read_output: true`.")
            from samestep.logs.read import chosen_format  # It imports numpy.

            try:
                chosen_format(LogOptions(**{key.removeprefix("log_"): getattr(owner, key)}))
            except UserError as error:
                raise here.at(key).error(f"is refused. {error}") from None
    if kinds != {"probe"} and suite.step_is != "optimizer":
        raise place.at("step_is").error("does not go with logs, whose records are the steps.")
    for name, candidate in suite.candidates.items():
        if speed.keys_of(suite, candidate) and kind(suite, candidate) != kind(suite, suite.reference):
            raise place.at("candidates", name).error(
                "is not measured in the way that the reference is, so their speeds cannot be compared."
            )


def _kinds(suite: Suite) -> set[str]:
    return {kind(suite, side) for side in suite.sides.values()}
