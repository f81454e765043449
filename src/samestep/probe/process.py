"""What only the measured process can say about itself: its rank, software and memory."""

from __future__ import annotations

import json
import os
import platform
import sys
from collections.abc import Iterable
from typing import Any

import torch

from . import SHIM_VARIABLE, SOFTWARE, output_path
from .patching import watch

_LIBRARIES = (
    "accelerate", "apex", "deepspeed", "flash_attn", "lightning", "numpy", "PIL", "pytorch_lightning",
    "timm", "torchao", "torchvision", "transformer_engine", "transformers", "triton", "xformers",
)  # fmt: skip
_earlier_peaks: dict[int, int] = {}


def is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def rank() -> dict[str, int]:
    """This process's rank, and how many ranks this machine runs."""
    if is_distributed():
        index, count = torch.distributed.get_rank(), torch.distributed.get_world_size()
    elif "TORCHELASTIC_RUN_ID" in os.environ:
        index, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    else:
        return {"rank": 0, "local_ranks": 1}
    return {"rank": index, "local_ranks": int(os.environ.get("LOCAL_WORLD_SIZE", count))}


def device_of(tensors: Iterable[Any], seen: Any = None) -> Any:
    """The first accelerator among `seen` and the tensors' devices, or else the CPU."""
    devices = (seen, *(tensor.device for tensor in tensors))
    return next((each for each in devices if each and each.type not in ("cpu", "meta")), torch.device("cpu"))


def working_device(weights: Iterable[Any]) -> Any:
    """Weights that are offloaded lie on the host between their uses, and the work is still a GPU's."""
    device = device_of(weights)
    return next(iter(gpus_in_use()), device) if device.type == "cpu" else device


def gpus_in_use() -> list[Any]:
    """Those on which this process has held a tensor. Under DataParallel there are several."""
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return [torch.device("cuda", index) for index in range(count) if _peak_on(index)]


def interpreter_folder() -> str | None:
    """Where this Python is. None if the launcher's `python` or `torchrun` started it, so it is known."""
    return None if SHIM_VARIABLE in os.environ else os.path.realpath(os.path.dirname(sys.executable))


def software(device: Any) -> dict[str, Any]:
    libraries = {
        name: str(sys.modules[name].__version__)
        for name in _LIBRARIES
        if hasattr(sys.modules.get(name), "__version__")
    }
    return {
        "device": device.type,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "libraries": libraries,
        "instruction_set": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": _gpu(device) if device.type == "cuda" else None,
    }


def describe_server(folder: str) -> None:
    device = torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
    with open(output_path(folder, SOFTWARE), "w") as file:
        json.dump({"software": software(device), "interpreter_folder": interpreter_folder()}, file)


def _gpu(device: Any) -> dict[str, Any]:
    properties = torch.cuda.get_device_properties(device)
    return {
        "name": properties.name,
        "capability": f"{properties.major}.{properties.minor}",
        "multiprocessors": properties.multi_processor_count,
        "memory_bytes": properties.total_memory,
        "cuda": torch.version.cuda or torch.version.hip,
        "cudnn": torch.backends.cudnn.version(),
    }


def compiler_counts(kind: str) -> dict[str, int]:
    return dict(getattr(sys.modules.get("torch._dynamo.utils"), "counters", {}).get(kind, {}))


def compiled_graphs() -> int:
    return compiler_counts("stats").get("unique_graphs", 0)


def keep_peaks() -> None:
    """Notes the peak of a GPU's memory before the script resets it."""

    def note(index: int) -> None:
        if torch.cuda.is_initialized():
            _earlier_peaks[index] = _peak_on(index)

    for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
        if hasattr(torch._C, name):
            watch(torch._C, name, note)


def _peak_on(index: int) -> int:
    return int(max(_earlier_peaks.get(index, 0), torch.cuda.max_memory_allocated(index)))


def peak_memory(device: Any) -> dict[str, int | None]:
    # Not getrusage: its peak survives exec, so a rank would report torchrun's.
    with open("/proc/self/status", errors="replace") as status:
        resident = next((int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:")), None)
    allocated = (
        max(_peak_on(each.index) for each in (device, *gpus_in_use())) if device.type == "cuda" else None
    )
    return {"resident_bytes": resident, "cuda_bytes": allocated}
