"""A claims file. docs/claims.md is checked against its keys."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from samestep.common.errors import did_you_mean
from samestep.config.models import Section, Text
from samestep.config.source import Source
from samestep.config.validation import validated


def _inside(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
        raise ValueError("must be a path inside the logs' folder.")
    return path


def _printed(text: str) -> str:
    if not re.fullmatch(r"-?\d{1,30}(\.\d{1,30})?([eE][-+]?\d{1,2})?", text):
        raise ValueError(f"must be the number as it was printed, without separators or a unit, not {text!r}.")
    return text


Inside = Annotated[Text, AfterValidator(_inside)]


class Logs(Section):
    git: Text | None = None
    commit: Text | None = None
    folder: Text = "."
    """In the repository, or else relative to the claims file."""
    in_corpus: Inside | None = None
    """The same folder under the config's `corpus`."""
    renamed: dict[Inside, Inside] = {}
    """Maps a file's name to its name in the corpus, where the two differ."""
    format: Text | None = None
    pattern: Text | None = None

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        is_pinned = self.git and re.fullmatch(r"[0-9a-f]{40}", self.commit or "")
        if (self.git or self.commit) and not is_pinned:
            raise ValueError("needs `git` and `commit` together, and all 40 digits of the commit.")
        if self.git:
            _inside(self.folder)
        return self


class Figure(Section):
    published: Annotated[Text, AfterValidator(_printed)]
    files: Inside
    runs: int = Field(1, ge=1)
    metric: Text
    of: Literal["training", "validation", "summary"] = "training"
    skip: int = Field(0, ge=0)
    first_step: int | None = None
    last_step: int | None = None
    reduce: Literal["mean", "median", "first", "last", "min", "max", "rate"] = "mean"
    if_missing: float | None = None
    times: float = 1
    divided_by: float = Field(1, gt=0)
    round_runs: int | None = Field(None, ge=0, le=15)
    aggregate: Literal["mean", "median", "deviation", "trimmed_mean", "t_test"] = "mean"
    below: float | None = None
    scaling_file: Inside | None = None
    ratio_to: Text | None = None
    known_different: Text | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.aggregate == "t_test") != (self.below is not None):
            raise ValueError("needs `aggregate: t_test` and `below` together.")
        if self.runs < (fewest := {"deviation": 2, "t_test": 2, "trimmed_mean": 3}.get(self.aggregate, 1)):
            raise ValueError(f"needs `runs` of at least {fewest} for a {self.aggregate}.")
        return self


class Claims(Section):
    format_version: int = Field(1, ge=1, le=1)
    title: Text
    source: Text
    logs: Logs = Logs()
    defaults: dict[str, Any] = {}
    figures: dict[str, Figure] = Field(min_length=1)


def load(path: Path, name: str) -> Claims:
    source = Source(path, name, "the claims file")
    data: Any = source.data
    match data:
        case {"defaults": dict(defaults), "figures": dict(figures)}:
            filled = {key: defaults | own if isinstance(own, dict) else own for key, own in figures.items()}
            data = {**data, "figures": filled}
    claims = validated(Claims, data, source)
    for key, figure in claims.figures.items():
        base = claims.figures.get(figure.ratio_to or "")
        if figure.ratio_to and (not base or base.ratio_to):
            hint = did_you_mean(figure.ratio_to, claims.figures)
            place = ("figures", key, "ratio_to")
            raise source.error(place, f"must name a figure that is no ratio itself.{hint}")
    return claims
