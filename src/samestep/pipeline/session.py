"""One invocation of the workflow, as the Snakefile and the rules see it."""

import contextlib
import io
import logging
import os
import signal
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from samestep.common import paths
from samestep.common.errors import EXIT_BAD_INPUT, EXIT_FAILED, UserError, explain
from samestep.common.files import write_atomically
from samestep.config.load import load
from samestep.pipeline import coordinator
from samestep.pipeline.plan import Plan
from samestep.pipeline.planning import make_plan
from samestep.pipeline.resources import Resources
from samestep.run.locks import lock_project

# What Snakemake says however quiet it is told to be.
_CHATTER = (
    "Assuming unrestricted", "Building DAG", "Complete log", "Conda environments", "Elapsed time", "Execute ",
    "Exiting because a job", "Select jobs", "Shutting down", "Using shell", "Will exit after",
)  # fmt: skip


class Session:
    def __init__(self, workflow: Any) -> None:
        """Exits, without a traceback, on a bad config or if another run is active."""
        self._workflow, self._root = workflow, Path.cwd()
        try:
            # A cluster's node reads the Snakefile again, for one job.
            self.plan = (
                _prepare(self._root, workflow) if workflow.is_main_process else Plan.read(Path(paths.PLAN))
            )
        except (UserError, OSError) as error:
            print(explain(error), file=sys.stderr, flush=True)
            # Snakemake would catch SystemExit and print it as a failure of the Snakefile.
            os._exit(EXIT_BAD_INPUT)
        self.resources = Resources(self.plan)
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

    def final_verdicts(self) -> list[str]:
        return list(map(self.plan.final_verdict, self.plan.cases.values()))

    def if_stale(self, output: str, *inputs: str) -> Callable[[Any], list[str]]:
        """The stamp is new in each invocation, so a rule that takes it, or what is made from it, runs."""
        return lambda wildcards: [*inputs] * (output.format_map(dict(wildcards.items())) in self.plan.stale)

    def run_results(self, wildcards: Any) -> list[str]:
        case = self.plan.cases[wildcards.case]
        return [paths.RUN.format(run=case.run_id(side)) for side in case.sides if side.is_run]

    def smaller_size(self, wildcards: Any) -> list[str]:
        smaller = self.plan.side(wildcards.run)[1].smaller
        return [paths.RUN.format(run=smaller)] if smaller else []

    def start(self) -> None:
        runs = sum(side.is_run for case in self.plan.cases.values() for side in case.sides)
        if self._involves("verify_case"):
            print(f"{len(self.plan.outdated)} of {runs} runs to make.", file=sys.stderr, flush=True)

    def close(self, failed: bool) -> None:
        """Print the last words that a step left, and exit before Snakemake can add its own."""
        closing = Path(paths.CLOSING)
        if failed and self.plan.on_cluster and not closing.exists() and self._involves("render_report"):
            from samestep.pipeline.salvage import salvage

            salvage(self._root, self.plan)
        if closing.exists():
            sys.stderr.flush()
            print(f"\n{closing.read_text()}", end="", flush=True)
            if failed:
                sys.exit(EXIT_FAILED)

    def _involves(self, rule: str) -> bool:
        return any(job.rule.name == rule for job in self._workflow.dag.jobs)


def _is_news(record: logging.LogRecord) -> bool:
    # A failed check is for the closing words to explain, not a failed shell command.
    explained = str(record.msg).startswith("RuleException") and os.path.exists(paths.CLOSING)
    return not explained and not str(record.msg).startswith(_CHATTER)


def _prepare(root: Path, workflow: Any) -> Plan:
    if sys.platform != "linux":
        raise UserError("samestep runs on Linux only: it needs /proc to end a job's processes.")
    if len(config_files := workflow.overwrite_configfiles) > 1:
        raise UserError(f"--configfile: takes one file, and got {len(config_files)}. Configs are not merged.")
    lock_project(root / paths.LOCK)
    options, on_cluster = _as_typed(workflow.config_settings.config, sys.argv), _is_slurm(workflow)
    plan = make_plan(root, load(root, next(iter(config_files), None), options, on_cluster), on_cluster)
    plan.write(root / paths.PLAN)
    (root / paths.CLOSING).unlink(missing_ok=True)
    write_atomically(root / paths.PROGRESS, "")
    _renew_stamp(root, plan)
    return plan


def _is_slurm(workflow: Any) -> bool:
    """Snakemake chooses its executor only after it has read the Snakefile, so it is asked again."""
    # A limit on jobs is needed for any remote executor, and has no default.
    if workflow.resource_settings.nodes is None:
        return False
    from snakemake.cli import parse_args

    with contextlib.redirect_stderr(io.StringIO()):
        executor = parse_args(sys.argv[1:])[1].executor
    if executor not in (None, "local", "dryrun", "touch", "slurm"):
        raise UserError(
            f"--executor {executor}: is not supported. Timed jobs get a node of their own on slurm only."
        )
    return bool(executor == "slurm")


def _renew_stamp(root: Path, plan: Plan) -> None:
    # With new content each time, or Snakemake would see from its checksum that nothing changed.
    write_atomically(root / paths.STAMP, uuid.uuid4().hex)
    before = (root / paths.STAMP).stat().st_mtime - 2
    # After a clock was set back, a stale file would look newer than the stamp, and be taken as it is.
    for file in (root / path for path in (*plan.stale, paths.UNFETCHED)):
        if file.exists() and file.stat().st_mtime > before:
            os.utime(file, (before, before))


def _as_typed(options: Iterable[str], argv: list[str]) -> dict[str, str]:
    """Snakemake reads `--config` values as YAML, which mangles a reason such as "fix: lr #2"."""
    words = [word.removeprefix("--config=").partition("=") for word in argv]
    typed = {key: value for key, equals, value in words if equals}
    if missing := set(options) - typed.keys():
        raise UserError(f"--config {min(missing)}: give it on the command line, not in a profile.")
    return {key: typed[key] for key in options}
