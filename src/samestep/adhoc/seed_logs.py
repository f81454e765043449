"""Finds a side's runs in a file or a folder of logs. Each run must count once, and none may be missed."""

import re
from collections import Counter
from pathlib import Path

from samestep.common.errors import UserError
from samestep.logs.runs import read_runs
from samestep.logs.terms import LogOptions
from samestep.records import seed_runs
from samestep.records.seed_runs import SeedRun

_NO_LOG = re.compile(
    r"(^|/)\.|(^|/)(readme|licen[sc]e)[^/]*$|\.(md|py|sh|ya?ml|toml|pth?|ckpt|safetensors|bin)$", re.I
)
_CRASH = re.compile(
    rb"Traceback \(most recent|out of memory|oom.kill|CUDA error|Segmentation fault|^Killed", re.I | re.M
)
_TAIL = 1 << 16

_Found = dict[Path, list[SeedRun]]


def from_logs(side: Path, how: LogOptions) -> list[SeedRun]:
    files = sorted(each for each in side.rglob("*") if each.is_file()) if side.is_dir() else [side]
    found: _Found = {}
    others: dict[Path, UserError] = {}
    for file in (each for each in files if each == side or not _NO_LOG.search(str(each.relative_to(side)))):
        try:
            runs = [*map(seed_runs.of_log, read_runs(file, how))]
            if not any(each.curves for each in runs):
                raise UserError(f"{file}: holds no figures of a run.")
            found[file] = runs
        except UserError as error:
            others[file] = error
    if not found:
        raise next(iter(others.values()), UserError(f"{side}: holds no logs."))
    kept = _in_one_form(found, side)
    last = max(_end(run) for runs in kept.values() for run in runs)
    for file, runs in kept.items():
        if _end(runs[-1]) < last and _has_crashed(file):
            runs[-1] = runs[-1].model_copy(update={"failure": f"it crashed after step {_end(runs[-1]):g}"})
    runs = [run for own in kept.values() for run in own]
    whole = [run for run in runs if not any(_is_beginning_of(run, other) for other in runs)]
    return whole + _without_figures(others, found, files, side)


def _in_one_form(found: _Found, side: Path) -> _Found:
    """A run may be saved in several forms, such as a log, a table and a summary."""
    with_curves = {file.parent for file, runs in found.items() if _points(runs[0]) > 1}
    found = {
        file: runs
        for file, runs in found.items()
        if _points(runs[0]) > 1 or file.parent not in with_curves - {side}
    }
    counts = Counter(file.suffix for file in found)
    richness = {file.suffix: len(runs[0].curves) for file, runs in found.items()}
    usual = max(counts, key=lambda each: (counts[each], richness[each]))

    def place(file: Path) -> Path:
        return file.with_suffix("") if file.parent == side else file.parent

    taken = {place(file) for file in found if file.suffix == usual}
    return {file: runs for file, runs in found.items() if file.suffix == usual or place(file) not in taken}


def _is_beginning_of(run: SeedRun, other: SeedRun) -> bool:
    """As a checkpoint's history is of the whole run's."""
    if _end(run) >= _end(other) or not run.curves.keys() <= other.curves.keys():
        return False
    # The training loss is smoothed by the run's length, so only its first value stays.
    lengths = {name: 1 if name == seed_runs.TRAINING_LOSS else None for name in run.curves}
    pairs = [(own.values[: lengths[name]], other.curves[name].values) for name, own in run.curves.items()]
    is_same = all(own == theirs[: len(own)] for own, theirs in pairs)
    return is_same and (sum(len(own) for own, _ in pairs) > 2 or "checkpoint" in run.name)


def _without_figures(
    others: dict[Path, UserError], found: _Found, files: list[Path], side: Path
) -> list[SeedRun]:
    """The runs that never got as far as that. Settings and the like are passed over."""
    runs, suffixes = [], {file.suffix for file in found} - {".json"}
    for file, error in others.items():
        is_of_a_run = file.parent != side and any(each.is_relative_to(file.parent) for each in found)
        if (
            not is_of_a_run
            and _has_crashed(file)
            and not any(each.stem == file.stem for each in found if each.parent == file.parent)
        ):
            runs.append(SeedRun(name=str(file), failure="it crashed before its first figures"))
        elif not is_of_a_run and file.suffix in suffixes:
            raise UserError(f"{error} If it is of a run that failed, that counts against its side.")
    # A folder that is laid out as those of the runs are, and has no log.
    folders = {file.parent for file in found} - {side}
    usual = {file.name for file in files if file.parent in folders}
    for folder in sorted({file.parent for file in files if file.name in usual} - {side}):
        is_sibling = any(each.parent == folder.parent for each in folders)
        if is_sibling and not any(
            Path(each).is_relative_to(folder) for each in [*map(str, found), *(run.name for run in runs)]
        ):
            runs.append(SeedRun(name=str(folder), obstacle="its folder has no figures"))
    return runs


def _points(run: SeedRun) -> int:
    return max((len(each.steps) for each in run.curves.values()), default=0)


def _end(run: SeedRun) -> float:
    return max((each.steps[-1] for each in run.curves.values()), default=0)


def _has_crashed(file: Path) -> bool:
    with file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - _TAIL))
        return bool(_CRASH.search(stream.read()))
