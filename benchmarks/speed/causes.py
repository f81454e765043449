"""How often the first cause that `samestep compare` lists is the planted one, and whether counters repeat."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
# The words of both sides, those of the candidate, and the right cause with its phase.
PLANTED = [
    ("", "slow-loader", "DataLoader", "data"),
    ("workers", "slow-loader", "DataLoader", "data"),
    ("", "needless-copy", "aten::copy_", "forward"),
    ("", "sorts", "aten::sort", "forward"),
    ("", "per-parameter", "optimizer step", "optimizer"),
    ("", "second-backward", "aten::mm", "backward"),
    ("", "logging", "Python", "rest"),
    ("", "checkpoints", "Python", "rest"),
    ("compiled", "graph-break", "graph breaks", "forward"),
    ("compiled", "recompiles", "compiling", "rest"),
    ("ranks", "small-messages", "collectives", "communication"),
]


def compared(both: str, change: str) -> Any:
    program = (
        "torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2" if both == "ranks" else "python"
    )
    sides = [f"{program} planted.py {words}" for words in (both, f"{both} {change}")]
    command = [Path(sys.executable).with_name("samestep"), "compare", *sides, "--only=speed", "--json"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    made = subprocess.run([*command, "--max-seconds=54"], cwd=HERE, env=env, capture_output=True)
    speed = json.loads(made.stdout)["speed"]
    if trace := (speed["reference"] or {}).get("trace"):
        shutil.rmtree(Path(trace).parent)
    return speed


def main() -> int:
    right, counts = 0, dict[str, list[Any]]()
    for both, change, *expected in PLANTED:
        speed = compared(both, change)
        first = speed["causes"][0] if speed["causes"] else {}
        right += (is_right := [first.get("name"), first.get("phase")] == expected)
        print("right" if is_right else "WRONG", both, change, f"{speed['summary']}: {first}", flush=True)
        counts.setdefault(both, []).extend([speed["reference"]["work"]] if speed["reference"] else [])
    repeats = [each == own[0] for own in counts.values() for each in own[1:]]
    print(f"{right} of {len(PLANTED)} first causes are right.")
    print(f"The reference's counters were the same in {sum(repeats)} of {len(repeats)} repeats.")
    return int(right < 0.9 * len(PLANTED) or not all(repeats))


if __name__ == "__main__":
    raise SystemExit(main())
