"""What the launcher asks protection to do, and how protection says that it cannot."""

from collections.abc import Iterable
from typing import Literal, TypedDict

Method = Literal["overlay", "redirect", "none"]
UNPROTECTED_VARIABLE = "SAMESTEP_UNPROTECTED"
"""Set to 1, it lets jobs run on a machine on which neither method works."""
SHARED_MEMORY = "/dev/shm"
_KERNEL_FOLDERS = ("/dev/", "/proc/", "/sys/")


class Plan(TypedDict):
    """All paths are absolute, and have no links in them."""

    methods: list[Method]
    """Those that may be used. The first that works on the machine is."""
    cwd: str
    temporary: str
    """The job's folder for temporary files."""
    places: list[str]
    """Folders in which the job is likely to write."""
    writable: list[str]
    """The paths that it may really change."""
    forbidden: list[str]
    """The paths that it may not even read."""
    probe: str
    """The probe's folder."""
    scratch: str
    """An empty folder on a local disk. The guard deletes it."""
    is_spread: bool
    """Whether the job has other nodes. They then share one layer, in the probe's folder."""
    start_from: str | None
    """A copy of what an earlier run wrote, which the job finds as if it had written it."""


class RefusalError(Exception):
    """The job cannot go on as it would without protection. The text names the cause and the remedy."""


class OverlayGapError(RefusalError):
    """The overlay cannot carry out a call that redirection can."""

    def __init__(self, act: str, advice: str) -> None:
        super().__init__(f"it {act}. {advice}")
        self.act = act
        """What the job does, such as "moves the folder a"."""


def is_under(path: str, folders: Iterable[str]) -> bool:
    """Whether the path is one of these folders, or lies in one."""
    inside = f"{path}/"
    return any(inside.startswith(f"{folder}/") or folder == "/" for folder in folders)


def is_device(path: str) -> bool:
    """Whether the path belongs to the kernel's interfaces, which hold none of the user's files."""
    inside = f"{path}/"
    return inside.startswith(_KERNEL_FOLDERS) and not inside.startswith(f"{SHARED_MEMORY}/")


def remedy(path: str) -> str:
    return f"If the run may really change {path}, name that under `writable` (--writable)"
