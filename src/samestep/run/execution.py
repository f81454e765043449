"""One start of a job: its folders, its environment, and the guard that it runs under."""

import contextlib
import dataclasses
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samestep import probe
from samestep.run import dependencies, ending, guard, isolation, nodes, protection, sharing
from samestep.run.environment import job_environment
from samestep.run.job import Job
from samestep.run.privacy import Scrubber
from samestep.run.probe_output import ProbeOutput

SCRATCH_PREFIX = ".probe-"
_REFUSED_WRITE = re.compile(r"permission denied|unable to open database|readonly database", re.IGNORECASE)
_MISSING_FILE = re.compile(r"no such file|does not exist|not found|failed to open", re.IGNORECASE)


class Execution:
    guard: subprocess.Popen[bytes] | sharing.Forked

    def __init__(self, job: Job, root: Path, log: Path, folder: Path, scratch: Path) -> None:
        self.job, self.root, self.log, self.folder, self.scratch = job, root, log, folder, scratch
        self.output = ProbeOutput(folder, job.nodes)
        self.isolation = isolation.prepare(job, root)
        self.env = job_environment(job, root, folder)
        # The guard deletes `scratch` when the job ends, and other nodes cannot see it.
        is_read_later = job.kept or job.step == "process" or job.nodes > 1
        self.shadow = (folder if is_read_later else scratch).resolve() / "shadow"
        ours = [folder, log, *([Path(job.follow.keep_in)] if job.follow and job.follow.keep_in else [])]
        self._writable = protection.protect(job, root / job.cwd, self.env, scratch, ours)
        if job.follow and job.follow.start_from:
            shutil.copytree(job.follow.start_from, self.shadow, symlinks=True)
        if job.step == "process":
            protection.shim_text_tools(folder / "bin", self.shadow, self.env["PATH"])
        self.scrubber = Scrubber(job, root, self.env)
        self.running = False
        self.ended: dict[str, Any] = {}
        """The exit code, time and memory, after `stop`. Empty unless the command had ended by itself."""

    def start(self, lock: int, turns: dict[str, Any] | None = None, strict: bool = True) -> None:
        """With `strict`, a deterministic job fails at an operation that has no deterministic kernel."""
        job, shadow, roots = self.job, str(self.shadow), dependencies.roots(self.job, self.root)
        controls = {"seed": job.seed, "deterministic": job.deterministic, "dropout": job.dropout}
        controls |= {
            "remedies": job.remedies,
            "strict": strict,
            "wide": any(each and each.wide for each in (job.watch, job.follow)),
        }
        forbidden = sorted(self.isolation.forbidden) if self.isolation else []
        # A server's clients send their requests as POSTs.
        protected = {"shadow": shadow, "writable": self._writable, "may_upload": job.serving}
        settings = {
            "step": job.step,
            "steps": job.steps,
            "watched": {"roots": roots, "shadow": shadow, "forbidden": forbidden},
            "controls": {**controls, "cache_tag": job.alteration},
            "open_loop": job.open_loop and dataclasses.asdict(job.open_loop),
            "watch": job.watch and dataclasses.asdict(job.watch),
            "follow": job.follow and dataclasses.asdict(job.follow),
            "profiling": job.profiling and dataclasses.asdict(job.profiling),
            "protection": protected if self._writable else None,
            "turns": turns,
            "serving": job.serving,
        }
        (self.folder / probe.SETTINGS).write_text(json.dumps(settings))
        rules = self.isolation and self.isolation.rules(self._writable)
        self._oom_kills = ending.oom_kills()
        with self.log.open("wb") as output:
            # The guard shares the machine lock, so that it is held until the last process is gone.
            self.guard = sharing.fork_guard(job, self.env, output.fileno(), lock) or subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                start_new_session=True,
                pass_fds=[lock],
            )
        self.running, self.started = True, time.monotonic()  # A shared import is no job's own start-up.
        command = {"args": nodes.command(job), "cwd": str(self.root / job.cwd), "env": self.env}
        request = {**command, "scratch": str(self.scratch), "landlock": rules}
        assert self.guard.stdin is not None
        self.guard.stdin.write(json.dumps(request).encode() + b"\n")
        self.guard.stdin.flush()

    def stop(self) -> None:
        """Returns when all its processes are gone."""
        if self.running:
            self.running = False
            reply, _ = self.guard.communicate()
            if reply or self.guard.returncode:
                self.ended = json.loads(reply) if reply else {"exit_code": self.guard.returncode}

    def failure(self) -> tuple[str, str] | None:
        """The status and the cause, if the command ended with an error or was refused today's code."""
        lines = ending.last_lines(self.log)
        if self.isolation and (cause := self.isolation.refusal(lines)):
            return "misplaced", self.quote(cause)
        if not (code := self.ended.get("exit_code")):
            return None
        status, cause = ending.explain_failure(code, lines, ending.oom_kills() > self._oom_kills)
        tail = lines[-ending.TAIL_LINES :]
        if any(map(_REFUSED_WRITE.search, tail)):
            return status, f"{self.quote(cause)}. If it must write a file, name the folder under `writable`"
        if self._names_own_file("\n".join(filter(_MISSING_FILE.search, tail))):
            hint = "Only Python sees what a run writes, unless the folder is named under `writable`"
            return status, f"{self.quote(cause)}. {hint}"
        return status, self.quote(cause)

    def _names_own_file(self, text: str) -> bool:
        """By name alone, since the run may have moved the file's folder."""
        return any(kind == "written" and Path(path).name in text for kind, path in self.output.touched())

    def log_tail(self) -> list[str]:
        return [self.quote(line) for line in ending.last_lines(self.log)[-ending.TAIL_LINES :]]

    def quote(self, text: str) -> str:
        return ending.shorten(self.scrubber.text(text))


@contextlib.contextmanager
def prepared(job: Job, root: Path, log: Path) -> Iterator[Execution]:
    """An execution that is ready to start, and is stopped on exit. The job's output goes to `log`."""
    root, log = root.resolve(), log.absolute()
    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=f"{SCRATCH_PREFIX}{log.stem}.", dir=log.parent) as folder,
        # Not beside the log: it is the job's TMPDIR, and the path of a socket in it must be short.
        tempfile.TemporaryDirectory(prefix="samestep-", ignore_cleanup_errors=True) as scratch,
    ):
        execution = Execution(job, root, log, Path(folder), Path(scratch))
        try:
            yield execution
        finally:
            execution.stop()
