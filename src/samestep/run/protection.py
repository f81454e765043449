"""The launcher's part of protection: what a job may write, and what becomes of its other writes.

The probe sends those to the shadow, a folder in which the copy of /a/b is SHADOW/a/b.
"""

import glob
import os
import re
import shlex
import shutil
from pathlib import Path

from samestep.common.files import write_atomically
from samestep.run.dependencies import HASHED_BYTES, files_under
from samestep.run.environment import compile_cache, write_shim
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
    "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "PYTORCH_KERNEL_CACHE_PATH",
    "MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "AMD_COMGR_CACHE_DIR",
)  # fmt: skip
_ROCM_DRIVER = Path("/dev/kfd")
# Fewer figures can agree by chance.
_TELLING = 3
_TEXT_TOOLS = ("awk", "cat", "cut", "grep", "head", "jq", "sed", "tail")
_PREFER_SHADOW = """for word do
    shift
    [ -d "$shadow" ] && copy=$shadow$(realpath -m -- "$(dirname -- "$word")")/${word##*/} &&
        [ -f "$copy" ] && word=$copy
    set -- "$@" "$word"
done"""


def protect(job: Job, cwd: Path, env: dict[str, str], scratch: Path, ours: list[Path]) -> list[str]:
    """Changes `env`, and returns the writable paths. `ours` are the probe's folder and the log."""
    home = Path(env.get("HOME", scratch))
    (scratch / "tmp").mkdir()
    # The compilers keep their usual caches, although the temporary folder moves.
    env.setdefault("TORCHINDUCTOR_CACHE_DIR", compile_cache())
    triton_home = home if (home / ".triton").is_dir() else scratch
    env.setdefault("TRITON_CACHE_DIR", str(triton_home / ".triton/cache"))
    env |= _TRACKERS_OFF | {"TMPDIR": str(scratch / "tmp")}
    env["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
    caches = [home / ".cache", *(cwd / env[name] for name in _CACHE_VARIABLES if env.get(name))]
    # ROCm's convolutions fail unless they can write the kernels that they have chosen.
    if (tuning := home / ".config/miopen").is_dir() or _ROCM_DRIVER.exists():
        caches.append(tuning)
    # A project inside a cache folder is still the user's.
    wanted = [cache for cache in caches if not cwd.resolve().is_relative_to(cache.resolve())]
    wanted += [cwd / os.path.expanduser(path) for path in job.writable]
    for path in wanted:
        if not path.exists() and os.access(next(filter(Path.exists, path.parents)), os.W_OK):
            path.mkdir(parents=True, exist_ok=True)
    writable = [Path("/dev"), Path("/proc"), home / ".nv", scratch, *ours, *wanted]
    return list(map(os.path.realpath, writable))


def shim_text_tools(folder: Path, shadow: Path, search_path: str) -> None:
    """Lets a shell script print the files that its Python wrote, as in `python train.py; cat out.csv`."""
    for name in _TEXT_TOOLS:
        if program := shutil.which(name, path=search_path):
            write_shim(folder / name, f"shadow={shlex.quote(str(shadow))}\n{_PREFER_SHADOW}", [program])


def keep_files(patterns: list[str], root: Path, shadow: Path) -> None:
    """Copies the files that match from the shadow to their real places."""
    (shadowed_root := Path(f"{shadow}{root}")).mkdir(parents=True, exist_ok=True)
    for pattern in patterns:
        path = root / os.path.expanduser(pattern)
        for copy in files_under(os.path.relpath(path.parent.resolve() / path.name, root), shadowed_root):
            write_atomically("/" / Path(copy).relative_to(shadow), Path(copy).read_bytes())


def stale_output(log: Path, shadow: Path) -> str | None:
    """Why the job's output is not this run's: it has figures from an earlier version of a file that it wrote.

    Earlier versions are the real file, and those whose paths differ in numbers, such as a time.
    """
    copies = [Path(copy) for copy in files_under(".", shadow)]
    printed = set(_figures(log)) if copies else set()
    for copy in copies:
        printed -= _among(printed, copy)
    for copy in copies if printed else []:
        for real in glob.glob(re.sub(r"\d+", "[0-9]*", glob.escape(f"/{copy.relative_to(shadow)}"))):
            if len(_among(printed, Path(real))) >= _TELLING:
                return f"it printed {real}, which an earlier run wrote. Name its folder under `writable`"
    return None


def _figures(file: Path) -> list[bytes]:
    content = file.read_bytes() if file.is_file() and file.stat().st_size <= HASHED_BYTES else b""
    return re.findall(rb"\d+\.\d+", content)


def _among(printed: set[bytes], file: Path) -> set[bytes]:
    """The printed figures that the file holds too, to any number of decimals."""
    values, widths = set(map(float, _figures(file))), {len(each.partition(b".")[2]) for each in printed}
    return printed & {b"%.*f" % (width, value) for width in widths for value in values}
