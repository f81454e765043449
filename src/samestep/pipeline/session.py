"""One invocation of the workflow, as the Snakefile and the rules see it."""

import logging
import math
import os
import signal
import sys
import sysconfig
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from samestep.config.load import load
from samestep.errors import EXIT_BAD_INPUT, EXIT_FAILED, UserError
from samestep.files import write_atomically
from samestep.pipeline import coordinator, paths
from samestep.pipeline.plan import Plan, make_plan
from samestep.run.job import Job
from samestep.run.locks import lock_project

WHOLE_MACHINE = 100

# What Snakemake says however quiet it is told to be.
_CHATTER = (
    "Assuming unrestricted", "Building DAG", "Complete log", "Conda environments", "Elapsed time", "Execute ",
    "Exiting because a job", "Select jobs", "Shutting down", "Using shell", "Will exit after",
)  # fmt: skip


class Session:
    def __init__(self, config_files: Sequence[Path], options: Iterable[str]) -> None:
        """Exits, without a traceback, on a bad config or if another run is active."""
        try:
            self.plan = _prepare(Path.cwd(), config_files, options)
        except UserError as error:
            print(error, file=sys.stderr, flush=True)
            # Snakemake would catch SystemExit and print it as a failure of the Snakefile.
            os._exit(EXIT_BAD_INPUT)
        coordinator.announce()
        # After `| head`, Snakemake would hang on the closed pipe and keep the project locked.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        logging.getLogger("snakemake.logging").addFilter(_is_news)
        # The rules call `samestep`, also when the virtualenv is not activated.
        os.environ["PATH"] = os.pathsep.join(
            [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
        )

    def for_each_case(self, pattern: str) -> list[str]:
        return [pattern.format(case=case_id) for case_id in self.plan.cases]

    def records(self, wildcards: Any) -> list[str]:
        case = self.plan.cases[wildcards.case]
        return [paths.RECORD.format(run=case.run_id(side)) for side in case.sides]

    def run_result(self, wildcards: Any) -> list[str]:
        return [paths.RUN.format(run=wildcards.run)] * self.plan.side(wildcards.run)[1].is_run

    def machine_share(self, wildcards: Any) -> int:
        job = self.plan.side(wildcards.run)[1].job
        return WHOLE_MACHINE if job.timed else _share(job)

    def tracing_share(self, wildcards: Any) -> int:
        return max(_share(side.job) for side in self.plan.cases[wildcards.case].sides)

    def start(self) -> None:
        runs = sum(side.is_run for case in self.plan.cases.values() for side in case.sides)
        if "reproduce" not in sys.argv:
            print(f"{len(self.plan.outdated)} of {runs} runs to make.", file=sys.stderr, flush=True)

    def close(self, failed: bool) -> None:
        """Print the last words that a step left, and exit before Snakemake can add its own."""
        closing = Path(paths.CLOSING)
        if closing.exists():
            sys.stderr.flush()
            print(f"\n{closing.read_text()}", end="", flush=True)
            if failed:
                sys.exit(EXIT_FAILED)


def _share(job: Job) -> int:
    """`--cores` is not capped to the machine, so jobs ask for their share of the real one."""
    share = math.floor(WHOLE_MACHINE * (job.threads or 1) / len(os.sched_getaffinity(0)))
    # One at a time on a GPU: jobs that each fit may not fit together.
    return WHOLE_MACHINE if job.device == "cuda" else max(1, min(share, WHOLE_MACHINE))


def _is_news(record: logging.LogRecord) -> bool:
    # A failed check is for the closing words to explain, not a failed shell command.
    explained = str(record.msg).startswith("RuleException") and os.path.exists(paths.CLOSING)
    return not explained and not str(record.msg).startswith(_CHATTER)


def _prepare(root: Path, config_files: Sequence[Path], options: Iterable[str]) -> Plan:
    if sys.platform != "linux":
        raise UserError("samestep runs on Linux only: it needs /proc to end a job's processes.")
    if len(config_files) > 1:
        raise UserError(f"--configfile: takes one file, and got {len(config_files)}. Configs are not merged.")
    request = load(root, config_files[0] if config_files else None, _as_typed(options, sys.argv))
    lock_project(root / paths.LOCK)
    plan = make_plan(root, request)
    plan.write(root / paths.PLAN)
    (root / paths.CLOSING).unlink(missing_ok=True)
    write_atomically(root / paths.PROGRESS, "")
    _renew_stamp(root, plan)
    return plan


def _renew_stamp(root: Path, plan: Plan) -> None:
    # With new content each time, or Snakemake would see from its checksum that nothing changed.
    write_atomically(root / paths.STAMP, uuid.uuid4().hex)
    before = (root / paths.STAMP).stat().st_mtime - 2
    # After a clock was set back, a stale file would look newer than the stamp, and be taken as it is.
    runs = [paths.RUN.format(run=run_id) for run_id in plan.outdated]
    records = [
        paths.RECORD.format(run=case.run_id(side)) for case in plan.cases.values() for side in case.sides
    ]
    for file in (root / path for path in (*runs, *records, paths.UNFETCHED)):
        if file.exists() and file.stat().st_mtime > before:
            os.utime(file, (before, before))


def _as_typed(options: Iterable[str], argv: list[str]) -> dict[str, str]:
    """Snakemake reads `--config` values as YAML, which mangles a reason such as "fix: lr #2"."""
    words = [word.removeprefix("--config=").partition("=") for word in argv]
    typed = {key: value for key, equals, value in words if equals}
    if missing := set(options) - typed.keys():
        raise UserError(f"--config {min(missing)}: give it on the command line, not in a profile.")
    return {key: typed[key] for key in options}
