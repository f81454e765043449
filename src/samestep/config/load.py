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
from samestep.config.models import Config, Options
from samestep.config.source import Source
from samestep.config.suites import Expander
from samestep.config.validation import complaint, validated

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
    serving_folder: bool = False
    with_baselines: set[str] = set()
    """The runs that the config checks against a baseline, whether or not they were selected."""

    def command(self, target: str, **options: str) -> str:
        """The command line for another target on the same cases."""
        words = ["snakemake", "--cores", "8", target]
        if not self.is_default:
            words += ["--configfile", shlex.quote(self.file)]
        base = self.options.model_dump(include={"base"}, exclude_none=True)
        options = self.options.what_is_run() | base | options
        if options:
            words += ["--config", *(f"{key}={shlex.quote(value)}" for key, value in options.items())]
        return " ".join(words)


def default_file(root: Path) -> Path:
    own, usual = (root / name for name in DEFAULT_FILES)
    return own if own.exists() else usual


def every_case(root: Path, file: Path | None) -> list[Case]:
    """All the cases of a config, whether or not this machine could run them."""
    config, source = _read(root, file)
    expander = Expander(config, source, root, Machines())
    return [case for name in config.suites for case in expander.cases(name, will_run=False)]


def runs_with_baselines(cases: list[Case]) -> set[str]:
    return {case.run_id(side) for case in cases for side in case.sides if case.has_baseline(side)}


def _read(root: Path, file: Path | None) -> tuple[Config, Source]:
    path = root / file if file else default_file(root)
    source = Source(path, str(path.relative_to(root) if path.is_relative_to(root) else path))
    if source.data is None:
        raise source.error((), "is empty. It needs `suites:`; see docs/config.md.")
    config = validated(Config, source.data, source)
    check_size(config, source)
    return config, source


def load(
    root: Path, file: Path | None = None, given: Mapping[str, str] | None = None, on_cluster: bool = False
) -> Request:
    options = _options(given or {})
    config, source = _read(root, file)
    chosen = [*config.suites] if options.suite is None else [*map(str.strip, options.suite.split(","))]
    for name in chosen:
        if name not in config.suites:
            hint = did_you_mean(name, config.suites) or f" It has: {', '.join(config.suites)}."
            raise UserError(f"--config suite: {source.name} has no suite {name!r}.{hint}")
    overrides = options.model_dump(include={"threads", "python"}, exclude_none=True)
    suites = {name: suite.model_copy(update=overrides) for name, suite in config.suites.items()}
    config = config.model_copy(update={"suites": suites, "device": options.device or config.device})
    base = options.base and git.require_commit(root, options.base, "--config base")
    expander = Expander(config, source, root, Machines(on_cluster), base)
    cases, with_baselines = [], set()
    for name in config.suites:
        expanded = expander.cases(name, will_run=name in chosen)
        cases += expanded if name in chosen else []
        with_baselines |= runs_with_baselines(expanded)
    cases = measuring.chained(_selected(cases, options.case))
    return Request(
        file=source.name,
        is_default=root / source.name == default_file(root),
        options=options,
        strict=config.strict if options.strict is None else options.strict,
        cases=_sharing_error_rate(cases),
        claims=config.claims,
        corpus=options.corpus or config.corpus,
        serving_folder=config.serving_folder,
        with_baselines=with_baselines,
    )


def _selected(cases: list[Case], wanted: str | None) -> list[Case]:
    if wanted is None:
        return cases
    values = [part.strip().partition("=")[::2] for part in wanted.split(",")]
    matching = {case.id for case in cases if all(case.variables.get(name) == value for name, value in values)}
    chosen = [case for case in cases if wanted in (case.name, case.id) or case.id in matching]
    if not chosen:
        raise UserError(f"--config case: {wanted!r} matches no case. One that does: case={cases[0].id}")
    return chosen


def _sharing_error_rate(cases: list[Case]) -> list[Case]:
    """Divides the error rate among the speed comparisons, so that false alarms do not add up."""
    count = sum(side.speed.own_intervals for case in cases for side in case.sides if side.speed)

    def share(side: Side) -> Side:
        speed = side.speed and dataclasses.replace(side.speed, intervals=count)
        return dataclasses.replace(side, speed=speed)

    return [dataclasses.replace(case, sides=list(map(share, case.sides))) for case in cases]


def _options(given: Mapping[str, str]) -> Options:
    for key in sorted(given.keys() - Options.model_fields.keys()):
        hint = did_you_mean(key, Options.model_fields) or f" Use: {', '.join(Options.model_fields)}."
        raise UserError(f"--config {key}: not a known option.{hint}")
    try:
        options = Options.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"--config {problem['loc'][0]}: {complaint(dict(problem), Options)}") from None
    if options.accept is not None and options.accept.strip().lower() in _NO_REASONS:
        example = 'accept="raised the learning rate"'
        raise UserError(f"--config accept: give the reason, which is stored: {example}.")
    revision = "Name a branch, tag or commit."
    for key, advice in {"base": revision, "against": revision, "experiment": "Give the row a name."}.items():
        if key in given and not given[key].strip():
            raise UserError(f"--config {key}: is empty. {advice}")
    return options
