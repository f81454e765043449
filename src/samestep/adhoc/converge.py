"""Gathers two sides' runs for a verdict on their final quality: by training them, or from logs."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from samestep.common.errors import UserError
from samestep.common.stored import Stored
from samestep.config.cases import Question
from samestep.judge.evidence import SeedsMissingError
from samestep.judge.seeds import over_seeds
from samestep.logs.runs import read_runs
from samestep.logs.terms import LogOptions
from samestep.measure.loop import Loop
from samestep.records import seed_runs
from samestep.records.measurement import SIDES
from samestep.records.seed_runs import SeedRun
from samestep.run.job import Job
from samestep.verify.convergence.models import Convergence

_CRASHES = (b"Traceback (most recent call last)", b"out of memory")
_TAIL = 1 << 16


class Converged(Stored):
    """What `samestep converge --json` prints."""

    format_version: Literal[1] = 1
    convergence: Convergence


def by_training(
    jobs: list[Job], loop: Loop, question: Question, on_look: Callable[[Convergence], None]
) -> Convergence:
    """Adds seeds to both sides in turn, until there is a verdict."""
    old, new, told = list[SeedRun](), list[SeedRun](), None
    while True:
        try:
            return over_seeds(old, new, question, SIDES[1])
        except SeedsMissingError as missing:
            if missing.so_far and missing.wanted != told:
                on_look(missing.so_far)
            told = missing.wanted
        side = len(old) > len(new)
        runs = new if side else old
        runs.append(loop.train(SIDES[side], jobs[side], len(runs)))


def from_logs(path: Path, how: LogOptions) -> list[SeedRun]:
    """A side is a file that holds runs, or a folder of such files."""
    if not path.is_dir():
        return [*map(seed_runs.of_log, read_runs(path, how))]
    files = sorted(each for each in path.rglob("*") if each.is_file())
    files = [each for each in files if not any(part.startswith(".") for part in each.relative_to(path).parts)]
    read: dict[Path, list[SeedRun]] = {}
    others: dict[Path, UserError] = {}
    for file in files:
        try:
            if not any(each.curves for each in read.setdefault(file, from_logs(file, how))):
                raise UserError(f"{file}: holds no figures of a run.")
        except UserError as error:
            read.pop(file, None)
            others[file] = error
    if not read:
        raise next(iter(others.values()), UserError(f"{path}: holds no files."))
    # A run may be saved in several forms, such as a log and a table. It must count once.
    forms = defaultdict[str, list[Path]](list)
    for file in read:
        forms[file.suffix].append(file)
    suffix = max(
        forms, key=lambda each: (len(forms[each]), sum(len(read[own][0].curves) for own in forms[each]))
    )
    taken = {_run_of(file, path) for file in forms[suffix]}
    kept = [file for file in read if file.suffix == suffix or _run_of(file, path) not in taken]
    # Beside the logs may lie a README or a script. One that is named like a log is not passed over.
    failed = [_crashed(file, error) for file, error in others.items() if file.suffix == suffix]
    return [*(run for file in kept for run in read[file]), *failed]


def _run_of(file: Path, side: Path) -> Path:
    return file.with_suffix("") if file.parent == side else file.parent


def _crashed(file: Path, error: UserError) -> SeedRun:
    with file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - _TAIL))
        if not any(map(stream.read().__contains__, _CRASHES)):
            raise UserError(f"{error} If it is no run's log, move it away.")
    return SeedRun(name=str(file), failure="it crashed before its first figures")
