"""One invocation of Snakemake: it reads the config, takes the project's lock, and prints the summary."""

import contextlib
import logging
import os
import shutil
import signal
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samestep.common import paths
from samestep.common.errors import EXIT_BAD_INPUT, EXIT_FAILED, UserError, explain
from samestep.common.files import write_atomically
from samestep.config.load import load
from samestep.pipeline import command_line, coordinator, planning
from samestep.pipeline.resources import Resources
from samestep.pipeline.rules import Rules
from samestep.pipeline.salvage import salvage
from samestep.pipeline.seed_rules import SeedRules
from samestep.pipeline.settings import Settings
from samestep.pipeline.steps.run import TOTAL_VARIABLE
from samestep.report.text import say
from samestep.run import protection
from samestep.run.locks import lock_project

# What Snakemake says however quiet it is told to be.
_CHATTER = (
    "Assuming unrestricted", "Building DAG", "Complete log", "DAG of jobs", "Elapsed time",
    "Execute ", "Exiting because a job", "Select jobs", "Shutting down", "Updating checkpoint",
    "Using shell", "Will exit after",
)  # fmt: skip

# The rules that start the user's commands.
_STARTING = ("run_side", "run_seed", "trace_case", "calibrate_case", "time_case")


class Invocation:
    def __init__(self, workflow: Any) -> None:
        """This changes nothing on the disk, because dry runs read the Snakefile too."""
        self._workflow, self._root, settings, self._on_cluster = workflow, Path.cwd(), None, True
        with _exiting_on_error():
            if sys.platform != "linux":
                raise UserError("samestep runs on Linux only: it needs /proc to end a job's processes.")
            if workflow.is_main_process:
                self._on_cluster = command_line.uses_slurm(workflow)
                file, options = command_line.config_file(workflow), command_line.options(workflow)
                settings = Settings(self._root, load(self._root, file, options, self._on_cluster))
        self.rules = Rules(workflow, settings)
        self.seeds = SeedRules(self.rules, workflow.globals["checkpoints"])
        self.resources = Resources(self.rules, self._on_cluster)
        coordinator.announce()
        planning.lighten(workflow, len(settings.cases) if settings else 0)
        # After `| head`, Snakemake would hang on the closed pipe and keep the project locked.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        logging.getLogger("snakemake.logging").addFilter(_is_news)
        # The rules call `samestep`, also when the virtualenv is not activated.
        scripts = sysconfig.get_path("scripts")
        os.environ["PATH"] = os.pathsep.join([scripts, os.environ.get("PATH", os.defpath)])

    def start(self) -> None:
        with _exiting_on_error():
            lock_project(self._root / paths.LOCK)
            Path(paths.CLOSING).unlink(missing_ok=True)
            write_atomically(Path(paths.PROGRESS), "")
            if any(job.rule.name in _STARTING for job in self._workflow.dag.needrun_jobs()):
                say(protection.ON_CLUSTER if self._on_cluster else protection.in_force(self._root))
        runs = [job.wildcards for job in self._workflow.dag.needrun_jobs() if job.rule.name == "run_side"]
        with _exiting_on_error():
            for run_id in (f"{each.case}/{each.side}" for each in runs):
                self.rules.run(run_id).write(Path(paths.SETTINGS.format(name=run_id)))
        planning.before_the_jobs(self._workflow, self._on_cluster)
        if self._involves("verify_case"):
            # Projects that ignore the other folders of results/ one by one do not name this one.
            write_atomically(Path(paths.STEPS, ".gitignore"), "*\n")
            os.environ[TOTAL_VARIABLE] = str(len(runs))
            say(f"{len(runs)} of {len(self.rules.runs(None))} runs to make.")
        request = self.rules.settings.request
        if not (request.options.suite or request.options.case):
            used = {side.job.revision for case in request.cases for side in case.sides}
            for folder in (each for each in Path(paths.CHECKOUTS).glob("*") if each.name not in used):
                shutil.rmtree(folder, ignore_errors=True)

    def finish(self, failed: bool) -> None:
        """Prints the summary that a step left, and exits before Snakemake can print an error below it."""
        closing = Path(paths.CLOSING)
        if failed and self._on_cluster and not closing.exists() and self._involves("render_report"):
            salvage(self._workflow.dag)
        if closing.exists():
            sys.stderr.flush()
            print(f"\n{closing.read_text()}", end="", flush=True)
            if failed:
                sys.exit(EXIT_FAILED)
        elif not failed and self._involves("look_at_seeds") and self._involves("report"):
            # After a checkpoint, Snakemake can lose sight of the jobs that are left. That is no pass.
            say("Snakemake ended before the report was made. Run it again.")
            sys.exit(EXIT_FAILED)

    def _involves(self, rule: str) -> bool:
        return any(job.rule.name == rule for job in self._workflow.dag.jobs)


@contextlib.contextmanager
def _exiting_on_error() -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        say(explain(error))
        # Snakemake would catch SystemExit and print it as a failure of the Snakefile.
        os._exit(EXIT_BAD_INPUT)


def _is_news(record: logging.LogRecord) -> bool:
    # A failed check is for the closing words to explain, not a failed shell command.
    explained = str(record.msg).startswith("RuleException") and os.path.exists(paths.CLOSING)
    return not explained and not str(record.msg).startswith(_CHATTER)
