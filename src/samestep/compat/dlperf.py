"""DLPerf's scaling table: speeds from the timestamps in a folder of logs."""

import argparse
import os
import re
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from samestep.common.errors import EXIT_CODES, UserError
from samestep.common.files import to_json, write_atomically
from samestep.common.text import say, spelt
from samestep.judge.standalone import of_checks
from samestep.logs.read import read
from samestep.report.exports import dlperf_entry

_LAYOUT = "{N}n{G}g/{model}_b{batch}_{precision}_{run}.log"
_TOPOLOGY = re.compile(r"([1-9]\d*)n([1-9]\d*)g")
_NAME = re.compile(r"(.+)_b([1-9]\d*)_(.+)_([^_]+)\.log")
_SKIPPED_ITERATIONS = 5


@dataclass(frozen=True, order=True)
class Run:
    model: str
    batch: int
    precision: str
    nodes: int
    devices: int
    path: Path
    speed: float


def main(args: argparse.Namespace) -> int:
    if args.warmup_batches >= args.train_batches:
        raise UserError("--train_batches must be more than --warmup_batches.")
    runs, gaps = _read_runs(args.log_dir, args.warmup_batches, args.train_batches)
    table, more_gaps = _table(runs)
    if runs:
        file = args.output_dir / f"{Path(os.path.abspath(args.log_dir)).name}_result.json"
        write_atomically(file, to_json(table))
        lines = [spelt(f"{run.path}: {run.speed}") for run in runs]
        print(*lines, f"{to_json(table)}Written to {file}", sep="\n")
    for gap in gaps + more_gaps:
        print(spelt(f"INCONCLUSIVE  {gap}"), file=sys.stderr)
    return EXIT_CODES[of_checks(any_missing=bool(gaps or more_gaps))]


def _read_runs(folder: Path, warmup: int, train: int) -> tuple[list[Run], list[str]]:
    """The runs, and a message for each log that was left out."""
    if not (paths := sorted(folder.glob("*/*.log"))):
        raise UserError(f"{folder}: holds no log such as 1n1g/bert_b96_fp16_1.log.")
    runs, gaps = [], []
    for path in paths:
        topology, name = _TOPOLOGY.fullmatch(path.parent.name), _NAME.fullmatch(path.name)
        try:
            if not topology or not name:
                raise UserError(f"{path}: is not named {_LAYOUT}.")
            nodes, devices, batch = int(topology[1]), int(topology[2]), int(name[2])
            speed = round(nodes * devices * batch * _steps_a_second(path, warmup, train), 2)
            runs.append(Run(name[1], batch, name[3], nodes, devices, path, speed))
        except UserError as error:
            gaps.append(f"{error} It was left out.")
    return sorted(runs), gaps


def _steps_a_second(path: Path, warmup: int, train: int) -> float:
    log = read(path)
    for warning in log.warnings:
        say(spelt(f"Warning: {path}: {warning}"))
    table = log.training
    table = table.take((table["step"] > _SKIPPED_ITERATIONS).filled(False) & ~table["timestamp"].mask)
    if len(table) < train:
        raise UserError(f"{path}: has {len(table)} timed lines after iteration 5, and {train} are needed.")
    # Rounded to the printed microsecond, because a float of seconds since 1970 is slightly off.
    if (seconds := round(float(table["timestamp"][train - 1] - table["timestamp"][warmup - 1]), 6)) <= 0:
        raise UserError(f"{path}: its clock does not advance from line {warmup} to line {train} of training.")
    strides = np.diff(table["step"].data[:train])
    if (strides[warmup - 1 :] < 0).any():
        raise UserError(f"{path}: restarts between line {warmup} and line {train} of training.")
    return (train - warmup) * float(min(strides[strides > 0], default=1)) / seconds


def _table(runs: list[Run]) -> tuple[dict[str, Any], list[str]]:
    """A model that ran in several batch sizes or precisions gets an entry for each."""
    speeds: dict[tuple[str, int, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        speeds[run.model, run.batch, run.precision][f"{run.nodes}n{run.devices}g"].append(run.speed)
    result, gaps = defaultdict[str, dict[str, Any]](dict), []
    for (model, batch, precision), cases in speeds.items():
        name = model if sum(key[0] == model for key in speeds) == 1 else f"{model}_b{batch}_{precision}"
        medians = {case: round(statistics.median(values), 2) for case, values in cases.items()}
        if not (base := medians.get("1n1g")):
            gaps.append(f"{name} has no 1n1g run, so it has no speedup.")
        for case, values in cases.items():
            speedup = medians[case] / base if base else None
            result[name][case] = dlperf_entry(statistics.fmean(values), medians[case], batch, speedup)
    return result, gaps
