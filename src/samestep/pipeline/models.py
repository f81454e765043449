"""The models of the files that several steps read."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from samestep.common.stored import Stored
from samestep.config.cases import Case, Remedies
from samestep.pipeline import step_files
from samestep.records.models import Record
from samestep.records.seed_runs import SeedRun
from samestep.verify.history import BaselineChange
from samestep.verify.models import CaseVerdict


class CaseSettings(Stored):
    case: Case
    remedies: Remedies
    against: str | None
    """The commit whose baselines are used in place of the working tree's."""
    code: str


class ReportSettings(Stored):
    config_file: str
    """Only the name, if it lies outside the project, where its path would tell a user's name."""
    command: str
    selection: str | None
    strict: bool
    against: str | None
    base: str | None
    baseline_changes: list[BaselineChange]
    experiment: str | None
    serving_folder: bool
    state: str
    """A digest of the list of cases, and of the history of the baselines."""


class CaseResult(Stored):
    case: Case
    verdict: CaseVerdict

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate(step_files.read(path))

    def save(self, path: Path, retry: str = "") -> None:
        step_files.write(path, self.model_dump(), retry)


def read_seeds(files: Iterable[Path]) -> dict[str, list[SeedRun]]:
    """By the id of the side's run, in the order of the seeds."""
    found: dict[str, list[SeedRun]] = {}
    for each in sorted(map(step_files.read, files), key=lambda each: each["seed"]):
        found.setdefault(each["name"], []).append(SeedRun.model_validate(each["run"]))
    return found


def read_records(files: Iterable[Path]) -> dict[str, Record]:
    """By the side's name, which is the file's."""
    return {file.stem: Record.model_validate(step_files.read(file)) for file in files}
