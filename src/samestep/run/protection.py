"""The launcher's part of protection: what a job may write, by which method, and what the user is told."""

import os
import re
import threading
from pathlib import Path
from typing import Any

from samestep.common.errors import UserError
from samestep.common.text import say, spelt
from samestep.protection.plan import SHARED_MEMORY, UNPROTECTED_VARIABLE, Method, Plan, remedy
from samestep.protection.scratch import FULL_DISK_REMEDY
from samestep.run import caches, dependencies
from samestep.run.guarded import Guarded
from samestep.run.job import Job
from samestep.run.scratch_folders import delete_abandoned, scratch_folder

_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "offline",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DVC_STUDIO_OFFLINE": "true",
}
_IN_FORCE: dict[Method, str] = {
    "overlay": "protection: overlay. The runs write to private copies of your files.",
    "redirect": "protection: redirection. The runs write to private copies of your files.",
    "none": f"protection: none, as {UNPROTECTED_VARIABLE} allows. The runs really change your files.",
}
ON_CLUSTER = "protection: each node uses an overlay or redirection. One that has neither runs nothing."
_FULL_DISK = re.compile(r"No space left on device|database or disk is full")
_FULL_QUOTA = "Disk quota exceeded"
# The guard stops a job before it gets one of these errors, if the kernel lets it watch.
_OVERLAY_ERROR = re.compile(r"Read-only file system|Invalid cross-device link|Value too large for defined")

_overlay_fell_short = threading.Event()
"""From then on all jobs are redirected, so that sides are timed alike."""


def plan_for(job: Job, root: Path, env: dict[str, str], folder: Path, scratch: Path) -> Plan:
    """`folder` is the probe's. Makes the writable paths that do not exist, as folders."""
    cwd, resumes = root / job.cwd, bool(job.spec and job.spec.plan and job.spec.plan.resumes)
    allowed = [cwd / os.path.expanduser(path) for path in job.writable]
    for path in allowed:
        if not path.exists() and os.access(next(filter(Path.exists, path.parents)), os.W_OK):
            path.mkdir(parents=True, exist_ok=True)
    ours = [
        folder,
        scratch,
        caches.folder(),
        *([Path(job.checkpoint)] if job.checkpoint and not resumes else []),
    ]
    temporary = cwd / env.get("TMPDIR", "/tmp")
    temporary = temporary if env.get("TMPDIR") and temporary.is_dir() else Path("/tmp")
    home = env.get("HOME", "/")
    places = [str(temporary), "/tmp", "/var/tmp", SHARED_MEMORY, home, f"{home}/.cache"]
    places += [*dependencies.roots(job, root), *(env[name] for name in caches.VARIABLES if env.get(name))]
    return Plan(
        methods=_methods(job),
        cwd=os.path.realpath(cwd),
        temporary=os.path.realpath(temporary),
        places=sorted({*map(_existing_folder, places)}),
        writable=[*map(os.path.realpath, [*allowed, *ours])],
        forbidden=[],
        probe=os.path.realpath(folder),
        scratch=os.path.realpath(scratch),
        is_spread=job.is_spread,
        start_from=job.checkpoint if resumes else None,
    )


def _methods(job: Job) -> list[Method]:
    # Nodes must see each other's files, and an overlay belongs to one machine.
    methods: list[Method] = [] if job.is_spread or _overlay_fell_short.is_set() else ["overlay"]
    methods.append("redirect")
    return [*methods, "none"] if os.environ.get(UNPROTECTED_VARIABLE) == "1" else methods


def _existing_folder(path: str) -> str:
    real = Path(os.path.realpath(path))
    return str(next(filter(os.path.isdir, (real, *real.parents))))


def trackers_off(env: dict[str, str], scratch: Path) -> dict[str, str]:
    """The variables that keep a job from reporting. A store on the disk is protected like any file."""
    is_remote = not env.get("MLFLOW_TRACKING_URI", "/").startswith(("/", ".", "file:", "sqlite:"))
    return _TRACKERS_OFF | ({"MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db"} if is_remote else {})


def in_force(root: Path) -> str:
    """Tries protection, and gives the line that names its method. Raises an error if none works."""
    delete_abandoned()
    ending = _tried(root)
    if refusal := ending.get("refusal"):
        raise UserError(f"Nothing was run, because {refusal}.")
    return _IN_FORCE[ending["method"]]


def turn_to_redirection(root: Path, gap: str) -> bool:
    """For a job that the overlay could not serve. False if this machine has nothing else."""
    if not _overlay_fell_short.is_set():
        if "refusal" in _tried(root, methods=["redirect"]):
            return False
        _overlay_fell_short.set()
        say(f"protection: redirection from here on, because a run {spelt(gap)}.")
    return True


def _tried(root: Path, methods: list[Method] | None = None) -> dict[str, Any]:
    with scratch_folder() as scratch:
        plan = plan_for(Job([], 0), root, dict(os.environ), scratch, scratch)
        plan["methods"] = methods or plan["methods"]
        guard = Guarded.afresh(2, [])
        try:
            guard.start({"args": [], "cwd": "/", "env": {}, "protection": plan})
            guard.has_ended(None)
            ending = guard.stop()
        finally:
            guard.close()
    return ending if "method" in ending else {"refusal": "protection could not be started"}


def printed_refusal(lines: list[str], has_failed: bool, is_watched: bool) -> str | None:
    """The cause, if the job printed an error that it would not have had without protection."""
    for line in lines:
        # The guard sees for itself when a disk is full, but not a quota.
        if _FULL_QUOTA in line or (has_failed and _FULL_DISK.search(line)):
            return f"a disk was full ({line.strip()}). {FULL_DISK_REMEDY}"
        if not is_watched and _OVERLAY_ERROR.search(line):
            return f"a write was refused ({line.strip()}). {remedy('that file')}"
    return None
