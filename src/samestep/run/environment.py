"""The interpreter and the environment that a job gets."""

import ctypes
import functools
import getpass
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from samestep import probe
from samestep.run import caches, fetcher, nodes, quick_start
from samestep.run.job import Job

BOOT_FOLDER = Path(probe.__file__).parent / "boot"

# These commands mean the side's interpreter, also inside a shell script.
SHIMS = {"python": [], "python3": [], "torchrun": ["-m", "torch.distributed.run"]}
# Shell scripts often overwrite PYTHONPATH, which would detach the probe.
_ATTACH = f'export PYTHONPATH={shlex.quote(str(BOOT_FOLDER))}"${{PYTHONPATH:+:$PYTHONPATH}}"'

# Snakemake sets all of these to its own idea of the job's threads.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS",
    "NUMEXPR_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
)  # fmt: skip

_INFLUENTIAL_PREFIXES = (
    "ATEN_", "CUBLAS", "CUDA_", "CUDNN_", "DNNL_", "GLIBC_", "GLOO_", "GOMP_", "KMP_", "LD_", "MALLOC_",
    "MKL_", "NCCL_", "NVIDIA_TF32", "OMP_", "ONEDNN_", "OPENBLAS_", "PYTHONHASHSEED", "PYTHONOPTIMIZE",
    "PYTHONPATH", "PYTORCH_", "TORCH", "TRITON_",
)  # fmt: skip
# The libraries that do not follow torch's switch: cuBLAS, flash-attn in transformers, Transformer Engine.
_DETERMINISTIC = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "FLASH_ATTENTION_DETERMINISTIC": "1",
    "NVTE_ALLOW_NONDETERMINISTIC_ALGO": "0",
}


def python_arguments(program: str, *arguments: str) -> list[str]:
    """What the interpreter gets for a command that means it, without a leading -u."""
    words = [*SHIMS.get(program, []), *arguments]
    return words[1:] if words[:1] == ["-u"] else words


def interpreter(python: str | None, root: Path) -> str:
    # Not resolved: a virtualenv's interpreter is a link, and is known by the link's place.
    return os.path.abspath(root / python) if python else sys.executable


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid_{os.getuid()}"


def influential_variables() -> dict[str, str]:
    """The inherited variables that can change what torch computes, or how fast."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_INFLUENTIAL_PREFIXES) and name not in _THREAD_VARIABLES
    }


def read_on_import(name: str) -> bool:
    """Whether a variable can take effect when Python starts or torch is imported."""
    if name == "PYTHONPATH" or name.endswith("_CACHE_DIR") or name in caches.COMPILERS:
        return False
    return name in _THREAD_VARIABLES or name.startswith((*_INFLUENTIAL_PREFIXES, "PYTHON", "NPY_"))


def job_environment(job: Job, root: Path, probe_folder: Path) -> dict[str, str]:
    env = {**os.environ, "PYTHONUNBUFFERED": "1"}
    if job.threads:
        # The libraries fall back on OMP_NUM_THREADS. Their own variables would override a side's value of it.
        env = {name: value for name, value in env.items() if name not in _THREAD_VARIABLES}
        env["OMP_NUM_THREADS"] = str(job.threads)
    if job.seed is not None:
        env["PYTHONHASHSEED"] = str(job.seed)
    elif job.remedies:
        env.setdefault("PYTHONHASHSEED", "0")
    if job.deterministic:
        env = _DETERMINISTIC | env
    if job.device == "cpu":
        env["CUDA_VISIBLE_DEVICES"] = ""
    env |= job.env
    if job.visible_devices is not None:
        env["CUDA_VISIBLE_DEVICES"] = job.visible_devices
    if job.topology:
        env |= nodes.torchrun_settings(job)
    python = interpreter(job.python, root)
    env |= caches.for_compilers(job, env)
    (shims := probe_folder / "bin").mkdir()
    for name, arguments in SHIMS.items():
        _write_shim(shims / name, f"{_ATTACH} {probe.SHIM_VARIABLE}=1", [python, *arguments])
    for name in () if job.serving else fetcher.PROGRAMS:
        if program := shutil.which(name, path=env.get("PATH")):
            _write_shim(shims / name, "", [*quick_start.command("fetcher"), str(probe_folder), program])
    env["PATH"] = os.pathsep.join([str(shims), os.path.dirname(python), env.get("PATH", os.defpath)])
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BOOT_FOLDER), env.get("PYTHONPATH")]))
    env["PWD"] = os.path.abspath(root / job.cwd)
    env[probe.FOLDER_VARIABLE] = str(probe_folder)
    return env


def _write_shim(file: Path, prelude: str, command: list[str]) -> None:
    """Writes a program that runs the shell code `prelude`, and then `command` with its arguments."""
    file.write_text(f'#!/bin/sh\n{prelude}\nexec {shlex.join(command)} "$@"\n')
    file.chmod(0o755)


@functools.cache
def has_cuda(python: str, visible_devices: str | None) -> bool:
    """Whether torch in this interpreter can use a GPU."""
    if visible_devices == "" or not has_gpu_driver():
        return False
    env = {**os.environ, **({"CUDA_VISIBLE_DEVICES": visible_devices} if visible_devices else {})}
    question = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([python, "-c", question], env=env, capture_output=True).returncode == 0


def has_gpu_driver() -> bool:
    """Spares machines without one the seconds that importing torch takes."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return os.path.exists("/dev/kfd")  # ROCm, which torch also calls "cuda"
    return True
