"""Gives each mutant to `samestep compare`, and keeps the result."""

import json
import os
import shlex
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from samestep.run.sharing import OWNER_VARIABLE, owner

OUTCOMES = {0: "pass", 1: "fail", 3: "inconclusive"}
# Far above any reference's time, and short enough to wait for a mutant that hangs.
_TIMEOUT = 90
# What a comparison needs of the environment, and so does a repetition by hand.
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}


@dataclass(frozen=True)
class Result:
    name: str
    truth: str
    # One of OUTCOMES, or "error" if samestep gave no verdict.
    outcome: str
    verdict: str
    summary: str
    starts: int | None
    seconds: float
    is_slow: bool = False

    @property
    def is_miss(self) -> bool:
        return self.outcome != ("fail" if self.truth == "changes" else "pass")


def stored_results(folder: Path) -> dict[str, Result]:
    return {
        each.stem: Result(**json.loads(each.read_text())) for each in sorted(folder.glob("results/*.json"))
    }


def judge_all(folder: Path, names: list[str], jobs: int) -> None:
    (folder / "results").mkdir(exist_ok=True)
    # With one owner, all comparisons share one import of torch.
    os.environ[OWNER_VARIABLE] = owner()
    pool = ThreadPoolExecutor(jobs)
    try:
        list(pool.map(lambda name: _judge(folder, name), names))
    finally:
        pool.shutdown(cancel_futures=True)


def _judge(folder: Path, name: str) -> None:
    home = folder / "mutants" / name
    mutant = json.loads((home / "mutant.json").read_text())
    argv = ["samestep", "compare", *mutant["commands"], "--only", "numerics", "--share-import"]
    argv += ["--timeout", str(_TIMEOUT)]
    began = time.monotonic()
    done = subprocess.run([*argv, "--json"], cwd=home, capture_output=True, text=True, check=False)
    if done.returncode < 0 or done.returncode == 130:
        return  # It was interrupted, and is judged next time.
    try:
        numerics, outcome = json.loads(done.stdout)["numerics"], OUTCOMES[done.returncode]
    except (ValueError, KeyError):
        numerics, outcome = {"verdict": "error", "summary": done.stderr.strip()[-300:]}, "error"
    seconds = round(time.monotonic() - began, 1)
    truth = mutant["truth"]
    result = Result(
        name,
        truth["kind"],
        outcome,
        numerics["verdict"],
        numerics["summary"],
        numerics.get("starts"),
        seconds,
        mutant.get("is_slow", False),
    )
    (folder / "results" / f"{name}.json").write_text(json.dumps(asdict(result)))
    shutil.rmtree(miss := folder / "misses" / name, ignore_errors=True)
    lines = [
        f"{'MISS ' if result.is_miss else 'right'} {name} {result.truth}, {outcome}, {seconds:.0f} s, "
        f"{result.starts or '?'} starts: {mutant['description']}: {result.summary}"
    ]
    if result.is_miss:
        shutil.copytree(home, miss)
        variables = " ".join(f"{key}={value}" for key, value in ENVIRONMENT.items())
        (miss / "repeat.sh").write_text(f'cd "$(dirname "$0")"\n{variables} {shlex.join(argv)} "$@"\n')
        (miss / "output.json").write_text(done.stdout)
        (miss / "output.log").write_text(done.stderr)
        changed = (home / "mutant.diff").read_text().splitlines()[2:]
        lines += [f"      {line[0]} {line[1:].strip()[:200]}" for line in changed if line[0] in "+-"][:6]
        lines += [
            f"      Truth: {truth['reason']} {truth['evidence']}",
            f"      Repeat: bash {miss}/repeat.sh",
        ]
    print("\n".join(lines), flush=True)
