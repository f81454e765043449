"""One start of a job: its folders, its environment, and the guard that it runs under."""

import contextlib
import dataclasses
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samestep import probe
from samestep.probe import written
from samestep.protection.plan import Plan
from samestep.run import (
    caches,
    dependencies,
    downloads,
    ending,
    hub_cache,
    isolation,
    node_guard,
    nodes,
    protection,
    sharing,
)
from samestep.run.environment import job_environment
from samestep.run.guarded import Guarded
from samestep.run.job import Job
from samestep.run.privacy import Scrubber
from samestep.run.probe_output import ProbeOutput
from samestep.run.scratch_folders import scratch_folder

FOLDER_PREFIX = ".probe-"


class StartAgainError(Exception):
    """The job must start again, because it needs the other method of protection, or its own imports."""


class Execution:
    guard: Guarded

    def __init__(self, job: Job, root: Path, log: Path, folder: Path, scratch: Path) -> None:
        self.job, self.root, self.log, self.folder, self.scratch = job, root, log, folder, scratch
        self.output = ProbeOutput(folder, job.nodes)
        self.isolation = isolation.prepare(job, root)
        self.env = job_environment(job, root, folder)
        self.env |= protection.trackers_off(self.env, folder)
        self.scrubber = Scrubber(job, root, self.env)
        self._has_started = self._is_a_fork = False
        self.ended: dict[str, Any] = {}
        """After `stop`, what the guard said. It has an exit code only if the command had ended by itself."""

    def start(
        self,
        lock: int,
        turns: dict[str, Any] | None = None,
        strict: bool = True,
        by_hand: bool = False,
        trails: bool = False,
    ) -> None:
        """With `strict`, a deterministic job fails at an operation that has no deterministic kernel.

        With `by_hand`, the probe looks for updates by hand although the script builds an optimizer.
        With `trails`, it holds the job back until it is told how far another has got.
        """
        job, roots = self.job, dependencies.roots(self.job, self.root)
        controls = {"seed": job.seed, "deterministic": job.deterministic, "dropout": job.dropout}
        controls |= {
            "remedies": job.remedies,
            "strict": strict,
            "watches_dropout": bool(job.spec and (job.spec.wide or job.spec.driven)),
        }
        forbidden = sorted(self.isolation.forbidden) if self.isolation else []
        plan = protection.plan_for(job, self.root, self.env, self.folder, self.scratch)
        plan["forbidden"] = forbidden
        settings = {
            "step": job.step,
            "steps": job.steps,
            "watched": {"roots": roots, "forbidden": forbidden},
            "controls": {**controls, "cache_tag": job.alteration},
            "spec": job.spec and dataclasses.asdict(job.spec),
            "keep_in": job.checkpoint if job.spec and job.spec.plan and job.spec.plan.keep_after else None,
            "by_hand": by_hand,
            "watches_lines": job.reads_source and not (job.spec and job.spec.plan and job.spec.plan.budget),
            "trails": trails,
            "leaves_nothing": bool(job.spec)
            and not (job.writable or job.checkpoint or "none" in plan["methods"]),
            "profiling": job.profiling and dataclasses.asdict(job.profiling),
            "compilers": {name: self.env[name] for name in caches.COMPILERS},
            "extensions": str(caches.kernels() / "extensions"),
            "downloads": downloads.current_stores(),
            "turns": turns,
            "serving": job.serving,
        }
        (self.folder / probe.SETTINGS).write_text(json.dumps(settings))
        if job.is_spread:
            (self.folder / node_guard.PLAN).write_text(json.dumps(plan))
            # This guard runs only srun.
            plan = Plan(**plan | {"methods": ["none"], "forbidden": [], "start_from": None})
        self._oom_kills = ending.oom_kills()
        with self.log.open("wb") as output:
            # The guard shares the machine lock, so that it is held until the last process is gone.
            forked = sharing.fork_guard(job, self.root, self.env, output.fileno(), lock)
            self.guard = forked or Guarded.afresh(output.fileno(), [lock])
        self._is_a_fork = bool(forked)
        self._has_started, self.started = True, time.monotonic()  # A shared import is no job's own start-up.
        command = {"args": nodes.command(job, self.folder), "cwd": str(self.root / job.cwd), "env": self.env}
        self.guard.start({**command, "protection": plan})

    def stop(self) -> None:
        """Returns when all its processes are gone."""
        if self._has_started:
            self.ended = self.guard.stop()

    def close(self) -> None:
        """Keeps what it downloaded, and deletes all else that it wrote."""
        if self._has_started:
            try:
                self.stop()
                # What a job fetches from a server of its own, it may have computed.
                own = set(self.ended.get("ports", []))
                notes = [note for note in self.output.downloads() if note["port"] not in own]
                files = written.files(str(self.folder))
                downloads.keep(notes, files, self.env)
                hub_cache.keep(files, self.ended.get("completed"), self.env)
            finally:
                self.guard.close()

    def failure(self) -> tuple[str, str] | None:
        """The status and the cause, if the command ended with an error, or was refused what it needs."""
        refusal = self.ended.get("refusal") or self.output.refusal()
        if (gap := self.ended.get("gap")) and protection.turn_to_redirection(self.root, gap):
            raise StartAgainError
        if self.output.has(probe.AFRESH):
            self.start_afresh()
        lines, code = ending.last_lines(self.log), self.ended.get("exit_code")
        is_unwatched = self.ended.get("method") == "overlay" and not self.ended.get("is_watched")
        if refusal := refusal or protection.printed_refusal(lines, bool(code), not is_unwatched):
            return "refused", self.scrubber.text(refusal)
        if self.isolation and (cause := self.isolation.refusal(lines)):
            return "misplaced", self.quote(cause)
        if not code:
            return None
        status, cause = ending.explain_failure(code, lines, ending.oom_kills() > self._oom_kills)
        return status, self.quote(cause)

    def start_afresh(self) -> None:
        """Does nothing unless the job is a fork."""
        if self._is_a_fork:
            sharing.stop_sharing(self.job)
            raise StartAgainError

    def log_tail(self) -> list[str]:
        return [self.quote(line) for line in ending.last_lines(self.log)[-ending.TAIL_LINES :]]

    def quote(self, text: str) -> str:
        return ending.shorten(self.scrubber.text(text))


@contextlib.contextmanager
def prepared(job: Job, root: Path, log: Path) -> Iterator[Execution]:
    """An execution that is ready to start, and is stopped on exit. The job's output goes to `log`."""
    root, log = root.resolve(), log.absolute()
    log.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        if job.is_spread:  # The other nodes see only the project's disk.
            made = tempfile.TemporaryDirectory(None, f"{FOLDER_PREFIX}{log.stem}.", log.parent, True)
            folder = Path(stack.enter_context(made)).resolve()
        else:
            (folder := scratch / "probe").mkdir()
        yield stack.enter_context(contextlib.closing(Execution(job, root, log, folder, scratch)))
