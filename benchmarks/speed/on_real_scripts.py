"""Speed verdicts and their causes on the scripts in real/. Run nothing else meanwhile.

A model wrote and labelled those scripts without seeing samestep, and nothing was tuned on them.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent / "real"
OWN = Path(sys.executable).with_name("samestep")
RANKS = "torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
OF_THE_PROFILE = {"loading data": "DataLoader"}
"""The labels have one name for all waiting for data."""


def compared(old: str, new: str, *flags: str, program: Path = OWN, only: str = "speed") -> tuple[Any, float]:
    """The verdict, and the seconds that the whole command took."""
    env = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}",
    }
    began, command = time.monotonic(), [program, "compare", old, new, f"--only={only}", "--json", *flags]
    found = json.loads(subprocess.run(command, cwd=HERE, env=env, capture_output=True).stdout)[only]
    if trace := (found.get("reference") or {}).get("trace"):
        shutil.rmtree(Path(trace).parent)
    return found, time.monotonic() - began


def tally(title: str, found: list[tuple[Any, float]], share: float) -> float:
    """The share of the verdicts that are right."""
    verdicts = Counter(each["verdict"] for each, _ in found)
    covers = sum(
        low <= 1 / (1 + share) <= high for each, _ in found for low, high in filter(None, [each["interval"]])
    )
    timed = sum(
        each[side]["total_seconds"] for each, _ in found for side in ("reference", "candidate") if each[side]
    )
    seconds = [each for _, each in found]
    figures = f"{statistics.fmean(seconds):.0f} s on average, {timed / sum(seconds):.0%} of it in timed steps"
    print(
        f"{title}: {dict(verdicts)}; {covers} of {len(found)} intervals hold the truth; {figures}", flush=True
    )
    return verdicts["slower" if share else "same"] / len(found)


def slowed(share: float, repeats: int, *flags: str, program: str = "python") -> list[tuple[Any, float]]:
    script = f"{program} known_share.py"
    return [compared(f"{script} 0", f"{script} {share}", *flags) for _ in range(repeats)]


def trainer(repeats: int, _: Path | None) -> bool:
    found = {share: slowed(share, repeats, "--max-seconds=25") for share in (0, 0.03)}
    return min(tally(f"{share:.0%} more work in 25 s", each, share) for share, each in found.items()) >= 0.9


def budget(repeats: int, _: Path | None) -> bool:
    """With a margin that keeps it from stopping early."""
    tally(
        "The whole of 60 s",
        found := slowed(0, max(1, repeats // 5), "--max-seconds=60", "--margin=0.0001"),
        0,
    )
    timed = sum(each[side]["total_seconds"] for each, _ in found for side in ("reference", "candidate"))
    return bool(timed >= 0.7 * sum(seconds for _, seconds in found))


def ranks(repeats: int, _: Path | None) -> bool:
    return (
        tally("5% on two ranks in 60 s", slowed(0.05, repeats, "--max-seconds=60", program=RANKS), 0.05)
        >= 0.9
    )


def causes(_: int, __: Path | None) -> bool:
    right = 0
    for case in (cases := json.loads((HERE / "causes.json").read_text())):
        old = f"python {case['script']} {case['both']}"
        speed, seconds = compared(old, f"{old} {case['change']}", "--max-seconds=40", "--at-least=0.97")
        first = speed["causes"][0] if speed["causes"] else {"name": "", "phase": ""}
        is_right = (
            OF_THE_PROFILE.get(first["name"], first["name"]) in case["names"]
            and first["phase"] == case["phase"]
        )
        right += is_right
        print(
            "right" if is_right else "WRONG",
            case["change"],
            speed["verdict"],
            f"{seconds:.0f} s",
            first,
            flush=True,
        )
    print(f"{right} of {len(cases)} first causes are right, with their phase.")
    return right >= 0.9 * len(cases)


def small_loop(repeats: int, other: Path | None) -> bool:
    assert other, "give --other"
    sides, flags = (
        ("python ../work.py", "python ../work.py --slower=0.005"),
        ("--margin=0.0025", "--max-seconds=60"),
    )
    found = [[compared(*sides, *flags, program=each) for each in (OWN, other)] for _ in range(repeats // 2)]
    own, theirs = (
        tally(f"0.5% by {name}", [*each], 0.005)
        for name, each in zip(("this", "the other"), zip(*found, strict=True), strict=True)
    )
    return own >= theirs


def numerics(_: int, other: Path | None) -> bool:
    assert other, "give --other"
    sides = "python known_share.py 0 30", "python known_share.py 0 30 eager"
    (found, own), (their, theirs) = (compared(*sides, program=each, only="numerics") for each in (OWN, other))
    print(
        f"Numerics: {found['verdict']} in {own:.1f} s, against {their['verdict']} in {theirs:.1f} s",
        flush=True,
    )
    return found["verdict"] == "equivalent" and own <= theirs / 3


def main() -> int:
    parts = {each.__name__: each for each in (trainer, budget, ranks, causes, small_loop, numerics)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=[*parts])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument(
        "--other", type=Path, metavar="CHECKOUT", help="with its .venv, for the last two parts"
    )
    args = parser.parse_args()
    other = args.other and args.other.resolve() / ".venv/bin/samestep"
    return int(not all([parts[name](args.repeats, other) for name in args.parts]))  # noqa: C419


if __name__ == "__main__":
    raise SystemExit(main())
