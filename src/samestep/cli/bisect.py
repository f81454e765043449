"""`samestep bisect`: the commit that changed the numbers, or slowed the step."""

import argparse
import dataclasses
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samestep.cli import jobs
from samestep.common.errors import EXIT_INCONCLUSIVE, UserError

if TYPE_CHECKING:
    from samestep.adhoc.bisect import Bisection, Commit, Trial


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "bisect",
        help="find the commit that changed the numbers or the speed",
        description="Compares commits with GOOD, each in a checkout of its own. One that does not run, or is "
        "inconclusive, is skipped. Exits 0 if it found the first bad one, 2 on bad input, and 3 if not.",
    )
    parser.add_argument("good", metavar="GOOD", help="a commit that is right")
    parser.add_argument("bad", metavar="BAD", help="a later one that is not, such as HEAD")
    parser.add_argument("command", metavar="COMMAND", help='in quotes: "python train.py"')
    parser.add_argument("--only", choices=["numerics", "speed"], default="numerics", help="default: numerics")
    jobs.add_arguments(parser, at_least="default: half-way from 1 to BAD's")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from samestep.adhoc.bisect import Bisector, commits_between
    from samestep.common.files import to_json
    from samestep.report.text import paragraphs, say, spelt
    from samestep.run.checkouts import check_out

    def on_trial(trial: "Trial") -> None:
        say(spelt(f"{trial.standing:<7} {_named(trial)}: it {trial.check.summary}"))

    root = Path.cwd()
    good, commits = commits_between(root, args.good, args.bad)
    with tempfile.TemporaryDirectory(prefix="samestep-bisect-", ignore_cleanup_errors=True) as scratch:
        if not (project := check_out(root, good, Path(scratch))).is_dir():
            raise UserError(f"GOOD: {args.good} does not have this folder yet. Choose a later commit.")
        job = jobs.job_of(args, "command", project)
        speed = (
            dataclasses.replace(jobs.speed_of(args), at_least=args.at_least or 0)
            if args.only == "speed"
            else None
        )
        result = Bisector(root, Path(scratch), job, speed, args.step_is, not args.steps, on_trial).run(
            good, commits
        )
    print(to_json(result.model_dump()) if args.json else paragraphs([_conclusion(result)]), end="")
    return 0 if result.first_bad else EXIT_INCONCLUSIVE


def _conclusion(result: "Bisection") -> list[str]:
    trials = {trial.commit: trial for trial in result.trials}
    if not result.suspects:
        check = result.trials[0].check
        return [
            f"INCONCLUSIVE  BAD could not be shown to be bad: it {check.summary}",
            *(f"      {line}" for line in check.details),
        ]
    if not (found := result.first_bad):
        rows = [f"      {trials[each.commit].standing:<7} {_named(each)}" for each in result.suspects]
        return [
            "INCONCLUSIVE  The first bad commit is one of these. Those that were skipped hide which:",
            *rows,
        ]
    check = trials[found.commit].check
    details = [f"It {check.summary}.", *check.details]
    if found.is_merge:
        merge = found.commit[:12]
        details.append(
            f"It is a merge. To search its branch, give $(git merge-base {merge}^1 {merge}^2) and {merge}^2."
        )
    return [f"The first bad commit is {_named(found)}", *(f"      {line}" for line in details)]


def _named(commit: "Commit") -> str:
    return f'{commit.commit[:12]} "{commit.subject}"'
