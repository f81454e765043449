"""Times this checkout beside another installed one, such as the last release's. Run nothing else meanwhile.

The two take turns, so that a change in the machine's speed reaches both.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LM, CLASSIFIER = "python workloads/lm.py", "python benchmarks/accuracy/late/plain.py"
GPT = "python tests/scripts/public/nanogpt.py"
# Each has the reference, and what the candidate adds. All run from this checkout's files.
COMPARISONS = [
    (LM, "--steps 100"),
    (LM, "--fused"),
    (LM, "--lr 0.003003"),
    (CLASSIFIER, "fused"),
    (CLASSIFIER, "no-set-epoch"),
    (GPT, "--no_flash"),
    (GPT, "--dropout 0.3"),
]


def timed(checkout: Path, argv: list[str], folder: Path) -> tuple[float, str]:
    env = os.environ | {"PATH": f"{checkout / '.venv/bin'}{os.pathsep}{os.environ['PATH']}"}
    began = time.monotonic()
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode in ((0,) if argv[0] == "snakemake" else (0, 1)), done.stdout + done.stderr
    return time.monotonic() - began, done.stdout


def comparisons(other: Path) -> float:
    """The median of the ratios of their times."""
    ratios = []
    for reference, change in COMPARISONS:
        argv = ["samestep", "compare", reference, f"{reference} {change}", "--only", "numerics", "--json"]
        (own, output), (theirs, their_output) = (timed(each, argv, ROOT) for each in (ROOT, other))
        found, their = (json.loads(each)["numerics"] for each in (output, their_output))
        assert found["verdict"] == their["verdict"], (found, their)
        ratios.append(own / theirs)
        said = f"{found['verdict']} in {found['starts']} starts"
        print(f"{reference} {change}: {said}, {own:.0f} s against {theirs:.0f} s", flush=True)
    return statistics.median(ratios)


def reports(other: Path, rounds: int) -> float:
    """Each checkout runs its own default report from nothing."""
    seconds: dict[Path, list[float]] = {ROOT: [], other: []}
    for checkout in [ROOT, other] * rounds:
        shutil.rmtree(checkout / "results", ignore_errors=True)
        seconds[checkout].append(timed(checkout, ["snakemake", "--cores", "8", "report"], checkout)[0])
    own, theirs = map(statistics.median, seconds.values())
    print(f"The default report: {own:.0f} s against {theirs:.0f} s, or {own / theirs:.2f} times as long")
    return own / theirs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout with its .venv. Both lose their results/")
    parser.add_argument("--compare-within", type=float, default=1, metavar="RATIO")
    parser.add_argument("--rounds", type=int, default=1, help="of the report; 0 leaves it out")
    args = parser.parse_args()
    compared = comparisons(args.other.resolve())
    print(f"The median comparison takes {compared:.2f} times as long.", flush=True)
    reported = reports(args.other.resolve(), args.rounds) if args.rounds else 0
    sys.exit(compared > args.compare_within or reported > 1)
