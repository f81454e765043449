"""Gives `samestep converge` two changes that should train as well, and one that should not."""

import json
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
SCRIPT = "python workloads/lm.py --vocabulary 32 --context 8 --width 16 --layers 1 --heads 2 --steps 200"
CHANGES = {"--bf16": "pass", "--8bit": "pass", "--lr 0.0006": "fail"}


def is_right(change: str, outcome: str) -> bool:
    began, program = time.monotonic(), Path(sys.executable).with_name("samestep")
    argv = [program, "converge", SCRIPT, f"{SCRIPT} {change}", "--json", "--share-import", "--threads", "1"]
    found = json.loads(subprocess.run(argv, cwd=ROOT, capture_output=True, text=True).stdout)["convergence"]
    print(
        f"{change}: {found['verdict']} in {time.monotonic() - began:.0f} s",
        *found["details"],
        sep="\n    ",
        flush=True,
    )
    return bool(found["outcome"] == outcome)


if __name__ == "__main__":
    raise SystemExit(int(not all([is_right(*each) for each in CHANGES.items()])))  # noqa: C419
