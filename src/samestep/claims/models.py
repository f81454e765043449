"""A claims file. Its part of docs/config.md is generated from this."""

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
    """The repository that holds the logs."""
    commit: Text | None = None
    """The full hash of a commit in it."""
    folder: Text = "."
    """The logs' folder in that repository, or else relative to the claims file."""
    in_corpus: Inside | None = None
    """The same folder under the config's `corpus`."""
    renamed: dict[Inside, Inside] = {}
    """Maps a file's name to its name in the corpus, where the two differ."""
    format: Text | None = None
    """As for `samestep read`."""
    pattern: Text | None = None
    """As for `samestep read`."""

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
    """The number as it was printed. Its digits set the precision, so keep trailing zeros."""
    files: Inside
    """A glob pattern of logs. If they are fewer than `runs`, each is split into its runs."""
    runs: int = Field(1, ge=1)
    """How many runs the logs must hold."""
    metric: Text
    """The field or column to read."""
    of: Literal["training", "validation", "summary"] = "training"
    """The records to read it from."""
    skip: int = Field(0, ge=0)
    """How many records to leave out at the window's start."""
    first_step: int | None = None
    """The start of the window of steps."""
    last_step: int | None = None
    """Its end."""
    reduce: Literal["mean", "median", "first", "last", "min", "max", "rate"] = "mean"
    """How a run's records become one value. `rate` is steps a second."""
    if_missing: float | None = None
    """The value of a run that lacks the metric."""
    times: float = 1
    """Multiplies each run's value."""
    divided_by: float = Field(1, gt=0)
    """Divides it."""
    round_runs: int | None = Field(None, ge=0, le=15)
    """Rounds it to this many decimals."""
    aggregate: Literal["mean", "median", "deviation", "trimmed_mean", "t_test"] = "mean"
    """How the runs are combined. `deviation` is the sample standard deviation. `trimmed_mean` drops the
    lowest and highest value, as MLPerf does."""
    below: float | None = None
    """`t_test` gives the one-sided p-value for a mean below this."""
    scaling_file: Inside | None = None
    """MLPerf's `scaling.json`, whose factor multiplies the result."""
    ratio_to: Text | None = None
    """Another figure, whose computed value divides the result."""
    known_different: Text | None = None
    """Why the figure is known not to reproduce. It then does not fail."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.aggregate == "t_test") != (self.below is not None):
            raise ValueError("needs `aggregate: t_test` and `below` together.")
        if self.runs < (fewest := {"deviation": 2, "t_test": 2, "trimmed_mean": 3}.get(self.aggregate, 1)):
            raise ValueError(f"needs `runs` of at least {fewest} for a {self.aggregate}.")
        return self


class Claims(Section):
    format_version: int = Field(1, ge=1, le=1)
    """The version of this file format."""
    title: Text
    """What was published."""
    source: Text
    """Where it was published."""
    logs: Logs = Logs()
    """Where the logs are, and how to read them."""
    defaults: dict[str, Any] = {}
    """Keys for every figure that does not set them itself."""
    figures: dict[str, Figure] = Field(min_length=1)
    """The figures, by name."""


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
