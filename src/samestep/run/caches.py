"""samestep's own cache, in which jobs build their kernels. No run but samestep's reads it."""

import functools
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from samestep.common.errors import UserError
from samestep.common.files import digest
from samestep.run.job import Job

VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME")
"""Those that name a folder for downloads."""
# The variable that names each compiler's cache, and the folder that it gets.
COMPILERS = {
    "TORCHINDUCTOR_CACHE_DIR": "torchinductor_cache",
    "TRITON_CACHE_DIR": "triton",
    "CUDA_CACHE_PATH": "cuda",
    "PYTORCH_KERNEL_CACHE_PATH": "jiterator",
    "CUPY_CACHE_DIR": "cupy",
    "MIOPEN_USER_DB_PATH": "miopen-db",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen",
    "AMD_COMGR_CACHE_DIR": "comgr",
}


def folder() -> Path:
    """Every job may really write there."""
    return _folder(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), tempfile.gettempdir())


@functools.cache
def _folder(usual: str, temporary: str) -> Path:
    """A container's user often has no home."""
    for own in (Path(usual, "samestep").absolute(), Path(temporary, f"samestep-cache-{os.geteuid()}")):
        try:
            own.mkdir(0o700, parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(own, os.W_OK) and (own.name == "samestep" or own.lstat().st_uid == os.geteuid()):
            return own.resolve()
    raise UserError(f"samestep cannot keep its cache in {usual}. Set XDG_CACHE_HOME to a folder of yours.")


def for_compilers(job: Job, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that lead each compiler here. Jobs that name other caches get other folders."""
    return {
        variable: str(kernels() / f"{name}-{digest(job.alteration, env.get(variable))[:12]}")
        for variable, name in COMPILERS.items()
    }


def kernels() -> Path:
    return folder() / "kernels"
