"""The machine's and the project's part of a run's fingerprint. The probe supplies torch's part."""

import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

from samestep.common import git

# Variables that choose among kernels that round differently.
_KERNEL_VARIABLES = (
    "ATEN_CPU_CAPABILITY", "DNNL_DEFAULT_FPMATH_MODE", "DNNL_MAX_CPU_ISA", "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS", "NVIDIA_TF32_OVERRIDE", "ONEDNN_DEFAULT_FPMATH_MODE", "ONEDNN_MAX_CPU_ISA",
)  # fmt: skip
_VECTOR_FEATURE = re.compile(r"avx|amx|fma|f16c|sse4|asimd|sve|bf16|i8mm")
_MODEL_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")


def hardware() -> dict[str, Any]:
    first_processor = Path("/proc/cpuinfo").read_text(errors="replace").split("\n\n")[0]
    cpu = dict(re.findall(r"^(.+?)[ \t]*: *(.*)$", first_processor, re.MULTILINE))
    features = cpu.get("flags", cpu.get("Features", "")).split()
    return {
        "architecture": platform.machine(),
        "cpu": cpu.get("model name", platform.machine()),
        "cpu_id": "/".join(cpu[name] for name in _MODEL_FIELDS if name in cpu),
        "cpu_cache": cpu.get("cache size"),
        "cpu_features": " ".join(sorted(filter(_VECTOR_FEATURE.match, features))),
        "cpu_count": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
    }


def fingerprint(software: dict[str, Any], env: dict[str, str], code: dict[str, Any] | None) -> dict[str, Any]:
    if gpu := software["gpu"]:
        versions = query_gpus("driver_version")
        gpu = {**gpu, "driver": versions.splitlines()[0] if versions else None}
    kernel_settings = {name: env[name] for name in _KERNEL_VARIABLES if name in env}
    return {**software, "gpu": gpu, "hardware": hardware(), "kernel_settings": kernel_settings, "git": code}


def git_state(folder: Path) -> dict[str, Any] | None:
    if not (revision := git.ask(folder, "rev-parse", "--verify", "HEAD")):
        return None
    return {"revision": revision, "dirty": git.ask(folder, "status", "--porcelain") != ""}


def query_gpus(fields: str) -> str | None:
    """A line for each GPU from nvidia-smi, or None if that fails."""
    argv = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
