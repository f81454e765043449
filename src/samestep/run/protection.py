"""What a protected job may write, and the variables that turn trackers off. The probe enforces the rest."""

import getpass
import os
import tempfile
from pathlib import Path
from typing import Any

from samestep.run.job import Job

_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "offline",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DVC_STUDIO_OFFLINE": "true",
}
_CACHE_VARIABLES = (
    "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH",
)  # fmt: skip


def protect(job: Job, cwd: Path, env: dict[str, str], scratch: Path, ours: list[Path]) -> dict[str, Any]:
    """Changes `env`, and returns the probe's settings. `ours` are the probe's folder and the log."""
    home = Path(env.get("HOME", scratch))
    (scratch / "tmp").mkdir()
    # The compilers keep their usual caches, although the temporary folder moves.
    env.setdefault("TORCHINDUCTOR_CACHE_DIR", f"{tempfile.gettempdir()}/torchinductor_{_user()}")
    env.setdefault(
        "TRITON_CACHE_DIR", str((home if (home / ".triton").is_dir() else scratch) / ".triton/cache")
    )
    env |= _TRACKERS_OFF | {"TMPDIR": str(scratch / "tmp")}
    env["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
    caches = [home / ".cache", *(cwd / env[name] for name in _CACHE_VARIABLES if env.get(name))]
    # A project inside a cache folder is still the user's.
    wanted = [cache for cache in caches if not cwd.resolve().is_relative_to(cache.resolve())]
    wanted += [cwd / os.path.expanduser(path) for path in job.writable]
    for path in wanted:
        if not path.exists() and os.access(next(filter(Path.exists, path.parents)), os.W_OK):
            path.mkdir(parents=True, exist_ok=True)
    writable = [Path("/dev"), Path("/proc"), home / ".nv", scratch, *ours, *wanted]
    return {"shadow": str(scratch.resolve() / "shadow"), "writable": list(map(os.path.realpath, writable))}


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid_{os.getuid()}"
