"""From a config file and the command line's options to the cases to run."""

import dataclasses
import shlex
from collections.abc import Mapping
from pathlib import Path

from pydantic import SkipValidation, ValidationError

from samestep.common import git
from samestep.common.errors import UserError, did_you_mean
from samestep.common.stored import Stored
from samestep.config import measuring
from samestep.config.cases import Case, Side
from samestep.config.machines import Machines
from samestep.config.matrix import check_size
from samestep.config.models import Config
from samestep.config.options import Options
from samestep.config.source import Source
from samestep.config.suites import SuiteExpander
from samestep.config.validation import complaint, validate

# The first is for a project whose config.yaml is its own.
DEFAULT_FILES = ("samestep.yaml", "config.yaml")
_NO_REASONS = ("", "1", "0", "true", "false", "yes", "no")


class Request(Stored):
    """What one invocation of the workflow asks for."""

    file: str
    is_default: bool
    options: Options
    strict: bool
    cases: SkipValidation[list[Case]] = []
    claims: list[str]
    corpus: str | None
    with_baselines: set[str] = set()
    """The runs that the config checks against a baseline, whether or not they were selected."""

    def command(self, target: str, **options: str) -> str:
        """The command line for another target on the same cases."""
        words = ["snakemake", "--cores", "8", target]
        if not self.is_default:
            words += ["--configfile", shlex.quote(self.file)]
        options = (
            self.options.what_is_run()
            | self.options.model_dump(include={"base"}, exclude_none=True)
            | options
        )
        if options:
            words += ["--config", *(f"{key}={shlex.quote(value)}" for key, value in options.items())]
        return " ".join(words)


def default_file(root: Path) -> Path:
    return root / DEFAULT_FILES[not (root / DEFAULT_FILES[0]).exists()]


def every_case(root: Path, file: Path | None) -> list[Case]:
    """All the cases of a config, whether or not this machine could run them."""
    config, source = _read(root, file)
    expanders = (SuiteExpander(name, config, source, root, Machines()) for name in config.suites)
    return [case for expander in expanders for case in expander.cases(will_run=False)]


def runs_with_baselines(cases: list[Case]) -> set[str]:
    return {case.run_id(side) for case in cases for side in case.sides if case.has_baseline(side)}


def _read(root: Path, file: Path | None) -> tuple[Config, Source]:
    path = root / file if file else default_file(root)
    source = Source(path, str(path.relative_to(root) if path.is_relative_to(root) else path))
    config = validate(source)
    check_size(config, source)
    return config, source


def load(
    root: Path, file: Path | None = None, given: Mapping[str, str] | None = None, on_cluster: bool = False
) -> Request:
    options = _options(given or {})
    config, source = _read(root, file)
    chosen = (
        list(config.suites) if options.suite is None else [name.strip() for name in options.suite.split(",")]
    )
    for name in chosen:
        if name not in config.suites:
            raise UserError(
                f"--config suite: {source.name} has no suite {name!r}."
                + (did_you_mean(name, config.suites) or f" It has: {', '.join(config.suites)}.")
            )
    overrides = options.model_dump(include={"threads", "python"}, exclude_none=True)
    suites = {name: suite.model_copy(update=overrides) for name, suite in config.suites.items()}
    config = config.model_copy(update={"suites": suites, "device": options.device or config.device})
    cases, with_baselines, machines = [], set(), Machines(on_cluster)
    base = options.base and git.require_commit(root, options.base, "--config base")
    for name in config.suites:
        expanded = SuiteExpander(name, config, source, root, machines, base).cases(name in chosen)
        cases += expanded if name in chosen else []
        with_baselines |= runs_with_baselines(expanded)
    cases = measuring.chained(_selected(cases, options.case))
    strict = config.strict if options.strict is None else options.strict
    return Request(
        file=source.name,
        is_default=root / source.name == default_file(root),
        options=options,
        strict=strict,
        cases=_sharing_error_rate(cases),
        claims=config.claims,
        corpus=options.corpus or config.corpus,
        with_baselines=with_baselines,
    )


def _selected(cases: list[Case], wanted: str | None) -> list[Case]:
    if wanted is None:
        return cases
    values = [part.strip().partition("=")[::2] for part in wanted.split(",")]
    chosen = [
        case
        for case in cases
        if wanted in (case.name, case.id) or all(case.variables.get(name) == value for name, value in values)
    ]
    if not chosen:
        raise UserError(f"--config case: {wanted!r} matches no case. One that does: case={cases[0].id}")
    return chosen


def _sharing_error_rate(cases: list[Case]) -> list[Case]:
    """Divides the error rate among the speed comparisons, so that false alarms do not add up."""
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
    if options.accept is not None and options.accept.strip().lower() in _NO_REASONS:
        raise UserError(
            '--config accept: give the reason, which is stored: accept="raised the learning rate".'
        )
    revision = "Name a branch, tag or commit."
    for key, advice in {"base": revision, "against": revision, "experiment": "Give the row a name."}.items():
        if key in given and not given[key].strip():
            raise UserError(f"--config {key}: is empty. {advice}")
    return options
