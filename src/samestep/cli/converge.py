"""`samestep converge`: whether a candidate ends as well as its reference, over several seeds."""

import argparse
import tempfile
from pathlib import Path

from samestep.adhoc.commands import job_for, sharing_imports
from samestep.adhoc.converge import Converged, by_training
from samestep.adhoc.runner import Runner
from samestep.adhoc.seed_logs import from_logs
from samestep.common.errors import EXIT_CODES, UserError
from samestep.common.files import image_format, to_json, write_atomically
from samestep.common.text import say
from samestep.config.cases import Question
from samestep.judge.convergence import judge_convergence
from samestep.logs.terms import LogOptions
from samestep.records.measurement import SIDES
from samestep.report.text import headed, paragraphs
from samestep.run import protection
from samestep.run.job import DEFAULT_STEPS, DEFAULT_TIMEOUT
from samestep.run.seeds import DEFAULT_SEEDS
from samestep.verify.convergence.models import Convergence


def run(args: argparse.Namespace) -> int:
    most = None if args.logs else args.max_seeds or DEFAULT_SEEDS
    question = Question(args.metric, args.better, args.margin, args.step, most)
    file_format = image_format(args.plot) if args.plot else ""
    found = _of_logs(args, question) if args.logs else _of_commands(args, question)
    lines = headed(f"{found.outcome.upper()}  the candidate {found.summary}", found.details)
    print(to_json(Converged(convergence=found).model_dump()) if args.json else paragraphs([lines]), end="")
    if args.plot and found.bands:
        from samestep.report.convergence_plots import convergence_plot  # Here, because it imports matplotlib.

        write_atomically(args.plot, convergence_plot(found, file_format))
    elif args.plot:
        say(f"{args.plot} was not written: the runs' curves were not compared.")
    return EXIT_CODES[found.outcome]


def _of_logs(args: argparse.Namespace, question: Question) -> Convergence:
    old, new = (from_logs(Path(getattr(args, side)), LogOptions(args.format, args.pattern)) for side in SIDES)
    return judge_convergence(old, new, question)


def _of_commands(args: argparse.Namespace, question: Question) -> Convergence:
    def on_look(found: Convergence) -> None:
        say(
            f"after {max(map(sum, zip(found.runs, found.failed, strict=True)))} seeds a side: {found.verdict}"
        )

    if args.format or args.pattern:
        raise UserError("--format and --pattern say how to read logs, and so need --logs.")
    if all(Path(getattr(args, side)).is_dir() for side in SIDES):
        raise UserError("Both sides are folders, and no commands. To compare the runs in them, give --logs.")
    root, settings = Path.cwd(), {"steps": DEFAULT_STEPS, "threads": args.threads, "writable": args.writable}
    settings |= {"timeout": args.timeout or DEFAULT_TIMEOUT, "share_import": args.share_import}
    settings["device"] = "cpu" if args.share_import else "any"
    jobs = [job_for(side, getattr(args, side), root, **settings) for side in SIDES]
    jobs = jobs if args.fresh_starts else [sharing_imports(job, root) for job in jobs]
    say(protection.in_force(root))
    with tempfile.TemporaryDirectory(prefix="samestep-logs-") as logs:
        return by_training(jobs, Runner(root, Path(logs)).loop, question, on_look)
