"""Readings of one GPU. What the card, the driver or the installation cannot give is None."""

import functools
from dataclasses import dataclass
from typing import Any

# Of nvmlClocksEventReasons. The others, such as being idle, are no loss of speed.
THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


@dataclass(frozen=True)
class GpuReading:
    utilisation: int | None
    """In per cent, over the driver's last period of 1/6 s to 1 s."""
    memory_bytes: int | None
    milliwatts: int | None
    millijoules: int | None
    """Since the driver was loaded."""
    clock_events: int | None
    processes: frozenset[int] | None


class Device:
    def __init__(self, uuid: str) -> None:
        by_uuid = functools.partial(_ask, "nvmlDeviceGetHandleByUUID")
        self._handle = by_uuid(f"GPU-{uuid}") or by_uuid(f"MIG-{uuid}")

    def processes(self) -> frozenset[int] | None:
        """Those with a compute context. In a container, the ids may be the host's."""
        listed = self._get("ComputeRunningProcesses")
        return None if listed is None else frozenset(process.pid for process in listed)

    def read(self) -> GpuReading:
        # The older name is the only one that drivers before 535 have.
        events = self._get("CurrentClocksEventReasons")
        return GpuReading(
            utilisation=getattr(self._get("UtilizationRates"), "gpu", None),
            memory_bytes=getattr(self._get("MemoryInfo"), "used", None),
            milliwatts=self._get("PowerUsage"),
            millijoules=self._get("TotalEnergyConsumption"),
            clock_events=self._get("CurrentClocksThrottleReasons") if events is None else events,
            processes=self.processes(),
        )

    def _get(self, name: str) -> Any:
        return None if self._handle is None else _ask(f"nvmlDeviceGet{name}", self._handle)


def _ask(function: str, argument: Any) -> Any:
    if not hasattr(library := _library(), function):
        return None
    try:
        return getattr(library, function)(argument)
    # The second is raised for an older driver. nvidia-ml-py 12.535 lacks it.
    except (library.NVMLError, getattr(library, "NVMLLibraryMismatchError", library.NVMLError)):
        return None


@functools.cache
def _library() -> Any:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml
