"""Scores `samestep check` on planted faults, and times its watching. Run nothing else meanwhile."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from samestep.run.sharing import OWNER_VARIABLE, owner

HERE = Path(__file__).parent
TORCHRUN = (
    "torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
)
# A case's first word is its fault. "ranks" has it run on two.
UNREPEATABLE = [
    "torch-unseeded trainer", "seeded-late", "python-unseeded lightning", "numpy-unseeded compile",
    "default-rng ranks", "own-random trainer", "torch-clock lightning", "numpy-clock", "worker-rng",
    "set-order trainer", "two-names", "hashed-label ranks", "listing lightning", "as-completed",
    "imap-unordered compile", "out-of-order", "unwritten-weight trainer", "unwritten-sum compile",
    "atomic lightning",
]  # fmt: skip
NOT_FINITE = [
    "empty-row trainer", "all-ignored lightning", "zero-norm ranks", "log-zero compile",
    "sqrt-zero trainer ranks", "acos-one lightning", "where-trick compile", "negative-root",
    "exp-overflow huge trainer", "half-overflow huge", "empty-mean lightning ranks", "lone-deviation",
    "bad-sample workers ranks", "zero-epsilon", "empty-validation", "bad-sample trainer compile",
]  # fmt: skip
SOUND = [
    "sound", "sound trainer", "sound lightning", "sound ranks workers", "sound compile", "sound scaler",
    "sound guarded", "sound sorted-listing run-name",
]  # fmt: skip
_TIMED = """
import runpy, statistics, sys, time
from torch.optim.optimizer import register_optimizer_step_post_hook
ends = []
register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter()))
sys.argv = [sys.argv[1], "--steps", "500"]
runpy.run_path(sys.argv[0], run_name="__main__")
with open("{file}", "a") as file:
    print(statistics.median(b - a for a, b in zip(ends[20:], ends[21:])), file=file)
"""


def check(command: str, *flags: str, cwd: Path = HERE) -> dict:
    argv = ["samestep", "check", command, "--json", "--share-import", "--threads", "1", *flags]
    return json.loads(subprocess.run(argv, cwd=cwd, capture_output=True, text=True).stdout)["numerics"]


def judged(case: str) -> tuple[str, bool, int]:
    """The verdict, whether it names the marked line, and the starts."""
    found = check(f"{TORCHRUN if 'ranks' in case else 'python'} train.py {case}")
    lines = enumerate((HERE / "train.py").read_text().splitlines(), 1)
    marked = [number for number, line in lines if case.split()[0] in line.partition("  # ")[2].split()]
    origin = found["origin"] or {}
    is_placed = origin.get("file") == "train.py" and origin.get("line") in marked
    is_right = found["verdict"] == "identical" if case in SOUND else is_placed
    said = found["summary"] if is_right else " ".join([found["summary"], *found["details"]])
    print(f"{'right' if is_right else 'MISS '} {case}, {found['starts']} starts: {said}", flush=True)
    return found["verdict"], is_placed, found["starts"]


def cost_of_watching() -> float:
    """The share that it adds to the shipped transformer's median step, in runs that alternate."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = {}
        for name in ("plain", "watched"):
            Path(folder, f"{name}.py").write_text(_TIMED.format(file=Path(folder, name)))
        workload = HERE.parents[1] / "workloads/lm.py"
        env = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(workload.parent)}
        for _ in range(3):
            subprocess.run(
                [sys.executable, "plain.py", workload], cwd=folder, env=env, check=True, capture_output=True
            )
            check(
                f"PYTHONPATH={workload.parent} python watched.py {workload}",
                "--writable",
                folder,
                cwd=Path(folder),
            )
        for name in ("plain", "watched"):
            seconds[name] = statistics.median(map(float, Path(folder, name).read_text().split()))
    print(f"A step takes {1e3 * seconds['plain']:.1f} ms, and {1e3 * seconds['watched']:.1f} ms watched.")
    return seconds["watched"] / seconds["plain"] - 1


def main() -> int:
    os.environ |= {OWNER_VARIABLE: owner(), "GLOO_SOCKET_IFNAME": "lo"}
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    pattern = "".join(sys.argv[1:2])
    cases = [each for each in (*UNREPEATABLE, *NOT_FINITE, *SOUND) if re.search(pattern, each)]
    with ThreadPoolExecutor(int(os.environ.get("JOBS", 2))) as pool:
        results = dict(zip(cases, pool.map(judged, cases), strict=True))
    faults, sound = (
        [own for case, own in results.items() if (case in SOUND) == wanted] for wanted in (False, True)
    )
    placed, passed = sum(each[1] for each in faults), sum(each[0] == "identical" for each in faults)
    failed = sum(each[0] != "identical" for each in sound)
    starts = [max((each[2] for each in own), default=0) for own in (sound, faults)]
    print(f"{placed} of {len(faults)} faults placed, {passed} passed, in at most {starts[1]} starts.")
    print(f"{len(sound) - failed} of {len(sound)} sound scripts passed, in at most {starts[0]} starts.")
    cost = cost_of_watching() if re.search(pattern, "cost") else 0
    return int(
        placed < 0.9 * len(faults) or passed or failed or starts[0] > 2 or starts[1] > 5 or cost >= 0.05
    )


if __name__ == "__main__":
    raise SystemExit(main())
