"""apex's mixed-precision check: compares the run files of one cell."""

import argparse
import math
import sys
from dataclasses import dataclass
from pathlib import Path

from samestep.common.errors import EXIT_CODES
from samestep.judge.standalone import of_checks
from samestep.logs.formats.apex import load


@dataclass(frozen=True)
class Run:
    name: str
    iterations: list[float]
    losses: list[float]
    speeds: list[float]

    def __len__(self) -> int:
        return min(len(self.iterations), len(self.losses), len(self.speeds))


def main(args: argparse.Namespace) -> int:
    cell = f"{args.opt_level}_{args.loss_scale}_{args.keep_batchnorm_fp32}_{args.fused_adam}"
    # The run with apex's extension, the run without it, and the baseline.
    names = [f"True_{cell}", f"False_{cell}", *([f"baselines/True_{cell}"] if args.use_baseline else [])]
    runs = [Run(name, *load(Path(name).read_bytes(), name)) for name in names]
    print(*names, *_table(runs), sep="\n", flush=True)
    failures, short = _differences(runs), _gaps(runs)
    outcome = of_checks(any_failed=bool(failures), any_missing=bool(short))
    reasons = failures + short or [f"All {len(runs[0])} losses are identical."]
    print(*(f"{outcome.upper()}  {reason}" for reason in reasons), sep="\n", file=sys.stderr)
    return EXIT_CODES[outcome]


def _table(runs: list[Run]) -> list[str]:
    """`runs` are in the order of their file names. The columns have the baseline first."""
    columns = [*runs[2:], *runs[:2]]
    rows = [
        (int(runs[0].iterations[i]), [run.losses[i] for run in columns] + [run.speeds[i] for run in columns])
        for i in range(min(map(len, runs)))
    ]
    return [f"{iteration:4} " + " ".join(f"{value:15.10f}" for value in values) for iteration, values in rows]


def _differences(runs: list[Run]) -> list[str]:
    extension, failures = runs[0], []
    for run in runs:
        if bad := [i for i, loss in enumerate(run.losses[: len(run)]) if not math.isfinite(loss)]:
            failures.append(f"{run.name}: the loss is not finite at iteration {run.iterations[bad[0]]:.0f}.")
    for run in runs[1:]:
        shared = range(min(len(run), len(extension)))
        if rows := [i for i in shared if run.iterations[i] != extension.iterations[i]]:
            failures.append(f"{run.name} and {extension.name} have other iterations, from row {rows[0] + 1}.")
        elif rows := [i for i in shared if run.losses[i] != extension.losses[i]]:
            failures.append(
                f"{extension.name} differs from {run.name} in {len(rows)} of {len(shared)} losses, first at "
                f"iteration {run.iterations[rows[0]]:.0f}: "
                f"{extension.losses[rows[0]]!r}, not {run.losses[rows[0]]!r}."
            )
    return failures


def _gaps(runs: list[Run]) -> list[str]:
    longest = max(len(column) for run in runs for column in (run.iterations, run.losses, run.speeds))
    return [
        f"{run.name} is cut short: it has {len(run)} of {longest} rows." if run else f"{run.name} is empty."
        for run in runs
        if len(run) < max(longest, 1)
    ]
