"""Validates a YAML file against a model, and turns the first error into a message for the user."""

from collections.abc import Iterator
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from samestep.common.errors import did_you_mean
from samestep.config.source import Keys, Place, Source

_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "dict": "a mapping of names to values",
    "model": "a mapping of keys to values",
    "list": "a list",
}


Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], data: Any, source: Source) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and the misspelling is the useful news.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise Place(source, first["loc"]).as_written().error(complaint(dict(first), model)) from None


def complaint(problem: dict[str, Any], model: type[BaseModel]) -> str:
    kind, given = problem["type"], problem["input"]
    if kind == "extra_forbidden":
        known = sorted(_owner(model, problem["loc"]).model_fields)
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


def _owner(model: type[BaseModel], location: Keys) -> type[BaseModel]:
    """The model that the last key of the location belongs to."""
    keys = iter(location[:-1])
    for key in keys:
        if field := model.model_fields.get(str(key)):
            if get_origin(field.annotation) is dict:
                next(keys)  # The name that the user gave to an entry.
            model = next(_models_in(field.annotation))
    return model


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if hasattr(annotation, "model_fields"):
        yield annotation
    for part in get_args(annotation):
        yield from _models_in(part)
