"""Scores samestep's verdicts on the bugs that act after the first steps, and on faults in resuming."""

import argparse
import math
import os
import re
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from late_cases import HARMLESS, LATE_BUGS, LIGHTNING, PLAIN, RESUME_FAULTS, TRAINER, Case
from run import STEPS, TORCHRUN, Runs

from samestep.adhoc.comparison import resumed_check, traced
from samestep.judge.case import judge
from samestep.run.job import Job
from samestep.verify.models import Check

# With `long` the scripts train for 20 to 30 s. In this time they cannot be computed, and must be followed.
SECONDS = {"short": math.inf, "long": 15}
RESUMES = [
    Case(PLAIN, word, lost, "scaler" if lost == "scaler" else "") for word, lost in RESUME_FAULTS.items()
]
RESUMES += [Case(script, "", None) for script in (PLAIN, TRAINER, LIGHTNING)] + [Case(PLAIN, "", None, "ddp")]


def job(script: str, size: str, words: str) -> Job:
    program = TORCHRUN if "ddp" in words.split() else "python"
    argv = [*program.split(), script, *words.split(), *(["long"] if size == "long" else [])]
    return Job(argv, STEPS, cwd="late", timed=False, share_import=True)


def compared(case: Case, size: str, runs: Runs) -> Check:
    jobs = [job(case.script, size, case.both), job(case.script, size, f"{case.both} {case.change}")]
    return judge(*traced(jobs, runs.loop(), SECONDS[size])).sides[1].against_reference


def resumed(case: Case, size: str, runs: Runs) -> Check:
    first, second = (
        job(case.script, size, case.both),
        job(case.script, size, f"{case.both} resume {case.change}"),
    )
    return resumed_check(first, second, runs.loop(), SECONDS[size])[0]


def score(kind: str, case: Case, check: Check) -> dict[str, bool]:
    if not case.phase:
        return {f"{'right resumes' if kind == 'resume' else 'harmless changes'} passed": check.agrees}
    if kind == "resume":
        return {"resume faults named, and nothing else": check.lost == [case.phase]}
    is_caught = check.verdict == "diverged"
    return {
        "late bugs caught": is_caught,
        "in the right phase": is_caught and (check.phase or "length") == case.phase,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--matching", default="", metavar="REGEX", help='such as "short compare plain"')
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="reuse the runs there")
    args = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    listed = [("compare", case) for case in LATE_BUGS + HARMLESS] + [("resume", case) for case in RESUMES]
    named = {
        f"{size} {kind} {case.script} {case.both} {case.change}": (size, kind, case)
        for size in SECONDS
        for kind, case in listed
    }
    right, total = Counter[tuple[str, str]](), Counter[tuple[str, str]]()

    def attempt(name: str) -> None:
        size, kind, case = named[name]
        check = (resumed if kind == "resume" else compared)(case, size, runs)
        scores = score(kind, case, check)
        right.update((size, row) for row, is_right in scores.items() if is_right)
        total.update((size, row) for row in scores)
        mark = "right" if all(scores.values()) else "WRONG"
        print(f"{mark} {name}: {check.summary}. {' '.join(check.details[:2])}", flush=True)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = Runs(args.keep or Path(scratch))
        list(pool.map(attempt, (name for name in named if re.search(args.matching, name))))
    print(*(f"{size}: {right[size, row]}/{count} {row}" for (size, row), count in total.items()), sep="\n")
    return int(any(right[key] < count for key, count in total.items() if key[1] != "in the right phase"))


if __name__ == "__main__":
    raise SystemExit(main())
