"""Validates a config against the models, and turns the first error into a message for the user."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError

from samestep.common.errors import UserError, did_you_mean
from samestep.config.models import CaseGates, Config, SpeedKeys, Suite, Sweep
from samestep.config.source import Place, Source

_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "dict": "a mapping of names to values",
    "model": "a mapping of keys to values",
    "list": "a list",
}


def validate(source: Source) -> Config:
    if source.data is None:
        raise source.error((), "is empty. It needs `suites:`; see docs/config.md.")
    try:
        return Config.model_validate(source.data)
    except ValidationError as error:
        raise refusal(source, error, _owner) from None


def refusal(source: Source, error: ValidationError, owner: Callable[[Place], type[BaseModel]]) -> UserError:
    """`owner` gives the model whose key is at a location."""
    # A misspelt key also makes the right one missing, and the misspelling is the useful news.
    first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    return source.error(as_written(source, first["loc"]), complaint(dict(first), owner(first["loc"])))


def as_written(source: Source, location: Place) -> Place:
    """Drop the parts of a location that the file does not have, such as the index of a lone value."""
    place: list[str | int] = []
    data = source.data
    for part in location:
        if isinstance(part, int) and isinstance(data, list):
            data = data[part]
        elif isinstance(part, str) and isinstance(data, dict) and part != "[key]":
            data = data.get(part)
        else:
            continue
        place.append(part)
    return tuple(place)


def complaint(problem: dict[str, Any], owner: type[BaseModel] | None = None) -> str:
    kind, given = problem["type"], problem["input"]
    if kind == "extra_forbidden":
        known = sorted((owner or _owner(problem["loc"])).model_fields)
        hint = did_you_mean(problem["loc"][-1], known) or f" Use: {', '.join(known)}."
        return f"is not a known key.{hint}"
    if kind == "missing":
        return "is missing."
    if kind == "too_short":
        return "is empty. Give it at least one entry."
    if kind == "value_error":
        return str(problem["ctx"]["error"])
    expected = _EXPECTED.get(kind.partition("_")[0]) or problem["msg"].removeprefix("Input should be ")
    shown = {list: "a list", dict: "a mapping", type(None): "empty"}.get(type(given)) or repr(str(given)[:60])
    return f"must be {expected}, not {shown}."


def _owner(location: Place) -> type[BaseModel]:
    """The model whose key is at the location. The first two parts are `suites` and a suite's name."""
    if len(location) <= 3:
        return Config if len(location) == 1 else Suite
    owners: dict[object, type[BaseModel]] = {"speed": SpeedKeys, "sweep": Sweep}
    return owners.get(location[-2], CaseGates)
