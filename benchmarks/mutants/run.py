"""Scores samestep's verdicts on random mutants of training scripts and of the libraries that they call.

The first phase draws the mutants and finds their truth by plain runs. The second gives them to samestep.
Both keep their results in one folder, and go on from there when they are run again.
"""

import argparse
import json
import os
import re
import secrets
import shutil
import sys
from pathlib import Path

from conditions import REPOSITORY
from generation import generate
from judging import ENVIRONMENT, judge_all, stored_results
from score import print_score, print_set

_SIZES = {"changing": 200, "keeping": 50, "slow": 60}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, help="the folder's by default, or else a fresh one")
    parser.add_argument("--folder", type=Path, help="keeps the set; .cache/mutants/SEED by default")
    parser.add_argument("--changing", type=int, metavar="N", help="mutants that change the training (200)")
    parser.add_argument("--keeping", type=int, metavar="M", help="mutants that keep the bits (50)")
    parser.add_argument("--slow", type=int, metavar="L", help="those that act late on a slow machine (60)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--matching", default="", metavar="REGEX", help="judge only mutants with such a name")
    phase = parser.add_mutually_exclusive_group()
    phase.add_argument("--only-truth", action="store_true", help="make the set, and judge nothing")
    phase.add_argument("--only-misses", action="store_true", help="judge the earlier misses again")
    phase.add_argument("--again", action="store_true", help="judge again what was judged before")
    return parser.parse_args()


def open_set(args: argparse.Namespace) -> tuple[Path, dict[str, int]]:
    """Returns the set's folder, and its seed and sizes."""
    seed = secrets.randbelow(10**9) if args.seed is None else args.seed
    folder = (args.folder or REPOSITORY / ".cache/mutants" / str(seed)).resolve()
    file = folder / "set.json"
    settings = {"seed": seed, **_SIZES} | (json.loads(file.read_text()) if file.exists() else {})
    if args.seed not in (None, settings["seed"]):
        sys.exit(f"{folder} has the mutants of seed {settings['seed']}. Choose another folder.")
    settings |= {key: value for key in _SIZES if (value := getattr(args, key)) is not None}
    folder.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(settings))
    return folder, settings


def main() -> int:
    args = parse_arguments()
    os.environ.update(ENVIRONMENT, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    folder, settings = open_set(args)
    print(f"seed {settings['seed']}, in {folder}", flush=True)
    generate(folder, settings["seed"], settings["changing"], settings["keeping"], settings["slow"], args.jobs)
    print_set(folder)
    if args.only_truth:
        return 0
    names = sorted(each.name for each in folder.glob("mutants/*") if re.search(args.matching, each.name))
    earlier = stored_results(folder)
    if args.only_misses:
        names = [name for name in names if name in earlier and earlier[name].is_miss]
    elif args.again:  # An interrupted pass then goes on without the flag, and mixes in no old result.
        for name in earlier.keys() & names:
            (folder / "results" / f"{name}.json").unlink()
            shutil.rmtree(folder / "misses" / name, ignore_errors=True)
    else:
        names = [name for name in names if name not in earlier]
    judge_all(folder, names, args.jobs)
    results = list(stored_results(folder).values())
    return int(not print_score(results, settings["changing"], settings["keeping"], settings["slow"]))


if __name__ == "__main__":
    raise SystemExit(main())
