"""Scores samestep's verdicts on the cases, beside three rules that look at the loss alone."""

import argparse
import dataclasses
import json
import math
import os
import random
import re
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cases import BUGS, HARMLESS, LAYOUTS, OTHER_PRECISIONS, PRECISION_BUGS, RANKED, TO_BF16, Case

from samestep.adhoc.comparison import traced
from samestep.common.files import digest, to_json, write_atomically
from samestep.judge.case import judge
from samestep.measure.loop import Loop, Named
from samestep.run.job import DEFAULT_STEPS, Job
from samestep.run.launcher import launch
from samestep.verify.models import Check

HERE, STEPS = Path(__file__).parent, DEFAULT_STEPS
LAYOUT_SCRIPT = "../../tests/scripts/layouts.py"
LOSS_RULES = {"Exact equality": 0.0, "Loss within 2e-5": 2e-5, "Loss within 5%": 0.05}
TORCHRUN = (
    "torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
)
OTHER_PROCESSOR = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41"}
EXIT_UNFINISHED = 3


@dataclasses.dataclass(frozen=True)
class Trial:
    case: Case
    precision: str
    half: str

    def __str__(self) -> str:
        return f"{self.precision} {self.case.model}: {self.case.change}"


def trials() -> list[Trial]:
    listed = [
        (cases, precision)
        for precision in ("fp32", "bf16")
        for cases in (BUGS, HARMLESS, PRECISION_BUGS, LAYOUTS)
    ]
    listed += [(OTHER_PRECISIONS, precision) for precision in ("pure-bf16", "fp16-scaler")]
    return [
        Trial(case, precision, ("settled", "held-out")[i % 2])
        for cases, precision in [*listed, (TO_BF16, "bf16")]
        for i, case in enumerate(cases)
        # Autocast leaves float64 alone.
        if (case.change, precision) != ("float64", "bf16")
    ]


def job(model: str, switches: list[str]) -> Job:
    env = OTHER_PROCESSOR if "other-processor" in switches else {}
    has_ranks = "ddp" in switches or (model == "layouts" and not RANKED.isdisjoint(switches))
    script = [LAYOUT_SCRIPT] if model == "layouts" else ["train.py", model]
    argv = [*(TORCHRUN if has_ranks else "python").split(), *script, *sorted(switches)]
    threads = 2 if "two-threads" in switches else 1
    on_cpu = Job(argv, STEPS, env=env, threads=threads, timed=False, timeout=3000, share_import=True)
    # With "cuda", jobs would wait for a GPU of their own. These are small enough to share one.
    return dataclasses.replace(on_cpu, device="any", demands=["cuda"]) if "cuda" in switches else on_cpu


class Runs:
    """Each is made once, since many cases share a reference."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def loop(self) -> Loop:
        return Loop(self._launch_all)

    def _launch_all(self, jobs: list[Named]) -> list[Any]:
        return [self._launch(each) for _, each in jobs]

    def _launch(self, job: Job) -> Any:
        file = self._folder / f"{digest(dataclasses.asdict(job))[:16]}.json"
        with self._locks[file.name]:
            if not file.exists():
                write_atomically(file, to_json(launch(job, HERE, file.with_suffix(".log"))))
            return json.loads(file.read_bytes())


def attempt(trial: Trial, runs: Runs, device: str) -> Check:
    case = trial.case
    both = case.both.split() + ([] if trial.precision == "fp32" or case in TO_BF16 else [trial.precision])
    both += ["cuda"] if device == "cuda" else []
    jobs = [job(case.model, both), job(case.model, both + case.change.split())]
    check = judge(*traced(jobs, runs.loop(), follow_seconds=0)).sides[1].against_reference
    evidence = f"{check.tensor} {check.error:.1e}/{check.noise:.1e}" if check.error else ""
    how = f"({check.method}, {check.starts} starts)  {evidence}"
    print(f"{trial!s:<50} {case.phase or 'harmless':<10} {check.summary} {how}", flush=True)
    return check


def table(results: dict[Trial, Check]) -> list[str]:
    groups: dict[str, list[tuple[Case, Check]]] = defaultdict(list)
    for trial, check in results.items():
        groups[f"{trial.precision}, {trial.half}"].append((trial.case, check))
    rows = [["Rule", *groups], ["---"] * (len(groups) + 1)]
    for rule, tolerance in [*LOSS_RULES.items(), ("samestep", None)]:
        rows.append([rule, *(_score(group, tolerance) for group in groups.values())])
    placed = [
        [check.phase == case.phase for case, check in group if case.phase and check.verdict == "diverged"]
        for group in groups.values()
    ]
    rows.append(["... in the right phase", *(f"{sum(each)}/{len(each)}" for each in placed)])
    unsure = [sum(check.verdict == "inconclusive" for _, check in group) for group in groups.values()]
    rows.append(["... inconclusive", *map(str, unsure)])
    return [f"| {' | '.join(row)} |" for row in rows]


def _score(group: list[tuple[Case, Check]], tolerance: float | None) -> str:
    def alarms(check: Check) -> bool:
        if tolerance is None:
            return check.verdict == "diverged"
        return check.largest_difference is None or check.largest_difference > tolerance

    bugs, harmless = (
        [alarms(check) for case, check in group if bool(case.phase) == bug] for bug in (True, False)
    )
    return f"{sum(bugs)}/{len(bugs)} caught, {sum(harmless)}/{len(harmless)} false"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=["settled", "held-out"])
    parser.add_argument("--matching", default="", metavar="REGEX", help='such as "fp32 gpt"')
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="reuse the runs there, to try other thresholds"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--seconds",
        type=float,
        default=math.inf,
        help=f"start no case after so long, and exit with {EXIT_UNFINISHED} if some are left",
    )
    args = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    chosen = [
        trial
        for trial in trials()
        if args.half in (None, trial.half)
        and re.search(args.matching, str(trial))
        and (args.device == "cpu" or not trial.case.needs_cpu)
    ]
    if not chosen:
        parser.error(f"no case on {args.device} matches {args.matching!r}")
    # Shuffled, so that a run that is cut short is a fair sample.
    order, end = random.Random(0).sample(chosen, len(chosen)), time.monotonic() + args.seconds
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = Runs(args.keep or Path(scratch))
        checks = pool.map(
            lambda trial: attempt(trial, runs, args.device) if time.monotonic() < end else None, order
        )
        found = dict(zip(order, checks, strict=True))
    results = {trial: check for trial in chosen if (check := found[trial])}
    print("", *table(results), "", sep="\n")
    wrong = False
    for trial, check in results.items():
        if check.phase != trial.case.phase or check.verdict == "inconclusive":
            print(f"{trial} ({trial.half}, {trial.case.phase or 'harmless'}): {check.summary}")
        wrong |= not (check.verdict == "diverged" if trial.case.phase else check.agrees)
    print(f"{len(results)} of {len(chosen)} cases were run on {args.device}.")
    return 1 if wrong else EXIT_UNFINISHED if len(results) < len(chosen) else 0


if __name__ == "__main__":
    raise SystemExit(main())
