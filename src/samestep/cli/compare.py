"""`samestep check`, `compare`, `resume` and `bisect`: verdicts on commands, with no config."""

import argparse
import dataclasses
import os
import secrets
import tempfile
from pathlib import Path

from samestep.adhoc.bisect import Bisection, Bisector, Commit, Trial, commits_between
from samestep.adhoc.commands import job_for, sharing_imports
from samestep.adhoc.comparison import Comparison, check_one, compare, resume
from samestep.adhoc.runner import Runner
from samestep.common.errors import EXIT_CODES, EXIT_INCONCLUSIVE, UserError
from samestep.common.files import image_format, to_json, write_atomically
from samestep.common.text import say, spelt
from samestep.config.cases import Speed
from samestep.report import terminal
from samestep.report.text import headed, paragraphs
from samestep.run import protection
from samestep.run.checkouts import check_out
from samestep.run.job import DEFAULT_STEPS, DEFAULT_THREADS, DEFAULT_TIMEOUT, Job, time_for_following

_REPEATED = (
    "only", "steps", "follow_seconds", "seed", "deterministic", "no_dropout", "no_remedies", "threads",
    "timeout", "share_import", "step_is", "at_least", "margin", "max_seconds", "no_turns",
    "no_steady_allocator", "fresh_starts",
)  # fmt: skip


def run_check(args: argparse.Namespace) -> int:
    root = Path.cwd()
    job = dataclasses.replace(_job(args, "command", root), threads=args.threads)
    say(protection.in_force(root))
    with tempfile.TemporaryDirectory(prefix="samestep-logs-") as logs:
        # Whoever names the steps asks for those alone, since each is really computed.
        seconds = 0 if args.steps and args.follow_seconds is None else _following(args)
        result = check_one(job, Runner(root, Path(logs)).loop, seconds)
    print(
        to_json(result.model_dump()) if args.json else terminal.comparison(result.checks(), "the script"),
        end="",
    )
    return EXIT_CODES[result.outcome()]


def run_compare(args: argparse.Namespace) -> int:
    root = Path.cwd()
    sides = [_job(args, side, root) for side in ("reference", "candidate")]
    say(protection.in_force(root))
    numerics = args.step_is in (None, "optimizer") and args.only != "speed"
    speed = None if args.only == "numerics" else _speed(args, at_least=1.0)
    with tempfile.TemporaryDirectory(prefix="samestep-logs-") as logs:
        result = compare(
            sides,
            Runner(root, Path(logs)),
            numerics,
            speed,
            args.step_is,
            not args.steps,
            _following(args),
            Path(tempfile.gettempdir(), f"samestep-traces-{secrets.token_hex(4)}"),
        )
    print(to_json(result.model_dump()) if args.json else terminal.comparison(result.checks()), end="")
    if args.html:
        _write_page(args, result, sides, root)
    if args.plot and (check := result.numerics) and (check.phases or check.schedules):
        # Here, because they import matplotlib.
        from samestep.report.error_plots import error_plot
        from samestep.report.schedule_plots import schedule_plot

        draw = error_plot if check.phases else schedule_plot
        image = draw("candidate against reference", check, image_format(args.plot))
        write_atomically(args.plot, image)
    elif args.plot:
        say(f"{args.plot} was not written: there are no traces to draw.")
    return EXIT_CODES[result.outcome()]


def run_resume(args: argparse.Namespace) -> int:
    root = Path.cwd()
    if args.follow_seconds == 0:
        raise UserError("--follow-seconds must be above 0, because the run is followed to its checkpoint.")
    job, resumed = (_job(args, name, root) for name in ("command", "command that resumes"))
    say(protection.in_force(root))
    with tempfile.TemporaryDirectory(prefix="samestep-logs-") as logs:
        result = resume(job, resumed, root, Path(logs), _following(args))
    print(
        to_json(result.model_dump()) if args.json else terminal.comparison(result.checks(), "the run"), end=""
    )
    if args.html:
        _write_page(args, result, [job, resumed], root, resumes=True)
    return EXIT_CODES[result.outcome()]


def run_bisect(args: argparse.Namespace) -> int:
    def on_trial(trial: Trial) -> None:
        say(spelt(f"{trial.standing:<7} {_named(trial)}: it {trial.check.summary}"))

    root = Path.cwd()
    good, commits = commits_between(root, args.good, args.bad)
    with tempfile.TemporaryDirectory(prefix="samestep-bisect-", ignore_cleanup_errors=True) as scratch:
        if not (project := check_out(root, good, Path(scratch))).is_dir():
            raise UserError(f"GOOD: {args.good} does not have this folder yet. Choose a later commit.")
        job = _job(args, "command", project)
        say(protection.in_force(project))
        speed = _speed(args, at_least=0) if args.only == "speed" else None
        bisector = Bisector(
            root, Path(scratch), job, speed, args.step_is, not args.steps, _following(args), on_trial
        )
        result = bisector.run(good, commits)
    print(to_json(result.model_dump()) if args.json else paragraphs([headed(*_conclusion(result))]), end="")
    return 0 if result.first_bad else EXIT_INCONCLUSIVE


def _write_page(
    args: argparse.Namespace, result: Comparison, jobs: list[Job], root: Path, resumes: bool = False
) -> None:
    from samestep.adhoc import page  # Here, because it imports matplotlib.

    report = (page.of_resumption if resumes else page.of_comparison)(result, jobs, root, _flags(args))
    write_atomically(args.html, page.page_of(report))


def _flags(args: argparse.Namespace) -> list[str]:
    """The flags that were given, and that bear on the verdict."""
    words = [f"--writable={path}" for path in args.writable]
    for name in _REPEATED:
        flag, value = f"--{name.replace('_', '-')}", getattr(args, name, None)
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words.append(f"{flag}={value}")
    return words


def _conclusion(result: Bisection) -> tuple[str, list[str]]:
    trials = {trial.commit: trial for trial in result.trials}
    if not result.suspects:
        check = result.trials[0].check
        return f"INCONCLUSIVE  BAD could not be shown to be bad: it {check.summary}", check.details
    if not (found := result.first_bad):
        rows = [f"{trials[each.commit].standing:<7} {_named(each)}" for each in result.suspects]
        return "INCONCLUSIVE  The first bad commit is one of these. Those that were skipped hide which:", rows
    check = trials[found.commit].check
    details = [f"It {check.summary}.", *check.details]
    if found.is_merge:
        first, second = f"{found.commit[:12]}^1", f"{found.commit[:12]}^2"
        ends = f"$(git merge-base {first} {second}) and {second}"
        details.append(f"It is a merge. To search its branch, give {ends}.")
    return f"The first bad commit is {_named(found)}", details


def _named(commit: Commit) -> str:
    return f'{commit.commit[:12]} "{commit.subject}"'


def _job(args: argparse.Namespace, argument: str, root: Path) -> Job:
    if args.only == "numerics" and args.step_is not in (None, "optimizer"):
        raise UserError(f"--only numerics needs an optimizer, and --step-is says {args.step_is}.")
    job = job_for(
        argument,
        getattr(args, argument),
        root,
        steps=args.steps or DEFAULT_STEPS,
        threads=args.threads or (None if os.getenv("OMP_NUM_THREADS") else DEFAULT_THREADS),
        timeout=args.timeout or DEFAULT_TIMEOUT,
        writable=args.writable,
        seed=args.seed,
        deterministic=args.deterministic,
        dropout=not args.no_dropout,
        remedies=not args.no_remedies,
        share_import=args.share_import,
        device="cpu" if args.share_import else "any",
    )
    return job if args.fresh_starts else sharing_imports(job, root)


def _speed(args: argparse.Namespace, at_least: float) -> Speed:
    return Speed(
        at_least=args.at_least or at_least,
        margin=args.margin or Speed.margin,
        max_seconds=args.max_seconds or Speed.max_seconds,
        turns=not args.no_turns,
        steady_allocator=not args.no_steady_allocator,
        fresh_starts=args.fresh_starts,
    )


def _following(args: argparse.Namespace) -> float:
    return time_for_following(args.follow_seconds, has_steps=bool(args.steps))
