"""From a config file and the command line's options to the cases to run."""

import dataclasses
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from samestep.config.cases import Case, Side
from samestep.config.matrix import check_size
from samestep.config.models import Device
from samestep.config.source import Source
from samestep.config.suites import SuiteExpander
from samestep.config.validation import complaint, validate
from samestep.errors import UserError, did_you_mean

DEFAULT_FILE = "config.yaml"


class Options(BaseModel):
    """What `--config` takes."""

    model_config = ConfigDict(extra="forbid")

    suite: str | None = None
    """Run only these suites, separated by commas."""
    device: Device | None = None
    """Overrides the config's `device`."""
    strict: bool | None = None
    """Overrides the config's `strict`."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Overrides each suite's `threads`."""
    python: str | None = None
    """Overrides each suite's `python`."""
    corpus: str | None = None
    """Overrides the config's `corpus`."""
    accept: str | None = None
    """The reason for replacing baselines that differ."""


@dataclass(frozen=True)
class Request:
    file: str
    options: Options
    strict: bool
    cases: list[Case]
    claims: list[str]
    corpus: str | None

    def command(self, target: str, **options: str) -> str:
        """The command line for another target on the same cases."""
        words = ["snakemake", "--cores", "8", target]
        if self.file != DEFAULT_FILE:
            words += ["--configfile", shlex.quote(self.file)]
        options = (
            self.options.model_dump(include={"suite", "device", "threads", "python"}, exclude_none=True)
            | options
        )
        if options:
            words += ["--config", *(f"{key}={shlex.quote(str(value))}" for key, value in options.items())]
        return " ".join(words)


def load(root: Path, file: Path | None = None, given: Mapping[str, str] | None = None) -> Request:
    options = _options(given or {})
    path = root / (file or DEFAULT_FILE)
    source = Source(path, str(path.relative_to(root) if path.is_relative_to(root) else path))
    config = validate(source)
    check_size(config, source)
    chosen = (
        list(config.suites) if options.suite is None else [name.strip() for name in options.suite.split(",")]
    )
    for name in chosen:
        if name not in config.suites:
            raise UserError(
                f"--config suite: {source.name} has no suite {name!r}."
                + (did_you_mean(name, config.suites) or f" It has: {', '.join(config.suites)}.")
            )
    cases = []
    for name, suite in config.suites.items():
        suite = suite.model_copy(update=options.model_dump(include={"threads", "python"}, exclude_none=True))
        expanded = SuiteExpander(name, suite, options.device or config.device, source, root).cases(
            name in chosen
        )
        cases += expanded if name in chosen else []
    strict = config.strict if options.strict is None else options.strict
    return Request(
        source.name,
        options,
        strict,
        _sharing_error_rate(cases),
        config.claims,
        options.corpus or config.corpus,
    )


def _sharing_error_rate(cases: list[Case]) -> list[Case]:
    """Or a report of many comparisons would raise a false alarm in one of them."""
    count = sum(1 + bool(side.speed.budget_ms) for case in cases for side in case.sides if side.speed)

    def share(side: Side) -> Side:
        return dataclasses.replace(
            side, speed=side.speed and dataclasses.replace(side.speed, intervals=count)
        )

    return [dataclasses.replace(case, sides=list(map(share, case.sides))) for case in cases]


def _options(given: Mapping[str, str]) -> Options:
    for key in sorted(given.keys() - Options.model_fields.keys()):
        hint = did_you_mean(key, Options.model_fields) or f" Use: {', '.join(Options.model_fields)}."
        raise UserError(f"--config {key}: not a known option.{hint}")
    try:
        options = Options.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"--config {problem['loc'][0]}: {complaint(dict(problem))}") from None
    if options.accept is not None and options.accept.strip().lower() in (
        "",
        "1",
        "0",
        "true",
        "false",
        "yes",
        "no",
    ):
        raise UserError(
            '--config accept: give the reason, which is stored: accept="raised the learning rate".'
        )
    return options
