"""Stops a job under the overlay before a write that would fail only because of the overlay.

A script might swallow that error, and go on with other files than it would have without protection.
"""

import errno
import os
import stat

from samestep.protection import calls, descriptors, kernel, landlock, paths
from samestep.protection.overlay import Overlays
from samestep.protection.plan import OverlayGapError, Plan, is_device, is_under, remedy
from samestep.protection.request import Named, Request
from samestep.protection.scratch import Scratch


class _View:
    """The files that a thread of the job sees."""

    aliases: dict[str, str] = {}

    def __init__(self, request: Request) -> None:
        self._root = f"/proc/{request.thread}/root"

    def find(self, path: str) -> str:
        return path if is_device(path) else self._root + path

    def shown(self, found: str) -> str:
        return found


class Gaps:
    def __init__(self, plan: Plan, overlays: Overlays, scratch: Scratch) -> None:
        self._overlays, self._scratch, self._writable = overlays, scratch, plan["writable"]
        self._probe, self._own = f"{plan['probe']}/", plan["scratch"]
        # Landlock was given the files in these one by one, so it would refuse to read a new one.
        self._listed = landlock.folders_above(plan["forbidden"]) if landlock.is_usable() else set()

    def __call__(self, request: Request, named: list[Named]) -> None:
        """Returns if the kernel may carry the call out."""
        if all(each.path.startswith(self._probe) for each in named):
            return
        try:
            found = [self._resolve(request, each) for each in named]
        except OSError:
            return  # The kernel will say so too.
        # Python does without its cache of compiled modules.
        if not any(is_device(path) or "/__pycache__" in path for path in found):
            for path in found:
                self._check(request, path, is_source=path is found[0] and len(found) == 2)
            if found[1:]:
                self._check_crossing(*found)

    def _resolve(self, request: Request, named: Named) -> str:
        path, link = named.path, request.link(named.folder)
        if not path and paths.is_only_a_descriptor(link):
            return link
        if not path.startswith("/"):
            path = os.path.join(os.readlink(link), path).rstrip("/")
        return paths.resolve(path, named.follows, request.thread, _View(request))[0]

    def _check(self, request: Request, path: str, is_source: bool) -> None:
        kind, seen = request.call.kind, _View(request).find(path)
        status = os.lstat(seen) if os.path.lexists(seen) else None
        creates = kind in ("make", "bind") or (kind in ("rename", "link") and not is_source)
        creates = creates or (kind == "open" and bool(request.open_flags & os.O_CREAT))
        if not _has_effect(request, status, creates):
            return
        if kind == "remove" and is_under(path, [self._own]):
            raise OverlayGapError("clears the temporary folder", "Have it clear only its own files")
        on_entry = not status or kind in ("remove", "rename")
        if is_under(path, self._writable) and not (on_entry and path in self._writable):
            return
        changed, top = os.path.dirname(path) if on_entry else path, self._overlays.top_of(path)
        if os.path.exists(changed) and not os.access(changed, os.W_OK) and kind != "change":
            if not top:
                raise kernel.error(errno.EACCES)  # As without protection, and not that it is read-only.
            return
        if not top or (on_entry and (path == top or path in self._writable)):
            raise _gap(f"writes {path}, where there can be no overlay", changed)
        if creates and on_entry and changed in self._listed:
            raise _gap(f"writes {path}, beside files that an old revision may not read", changed)
        moves_folder = kind == "rename" and is_source and status and stat.S_ISDIR(status.st_mode)
        if moves_folder and os.path.isdir(path) and not self._overlays.is_privileged:
            raise _gap(f"moves the folder {path}, which the overlay cannot do", changed)
        is_copied = status and (is_source or not on_entry)
        self._check_copying(request, path if is_copied else os.path.dirname(path), top)

    def _check_copying(self, request: Request, path: str, top: str) -> None:
        """The overlay copies this file, and each folder above it, unless it has done so before."""
        while not os.path.lexists(self._overlays.layers[top] + path[len(top) :]):
            if os.path.lexists(path):
                if not self._overlays.can_copy(path):
                    raise _gap(f"changes {path}, which has another owner or group", path)
                if stat.S_ISREG((status := os.lstat(path)).st_mode):
                    self._check_file(request, path, status)
            path = os.path.dirname(path)

    def _check_file(self, request: Request, path: str, status: os.stat_result) -> None:
        kind = request.call.kind
        if status.st_nlink > 1:
            raise _gap(f"changes {path}, which has other names too", path)
        if kind in ("open", "resize") and descriptors.is_mapped(path):
            raise _gap(f"changes {path} while it has it mapped", path)
        if kind == "open" and request.open_flags & os.O_TRUNC:
            return
        self._scratch.require_room(status.st_blocks * 512, path)

    def _check_crossing(self, source: str, target: str) -> None:
        """Each overlay is a file system of its own, and no move or link leads from one to another."""
        if self._mount_of(source) != self._mount_of(target) and _device(source) == _device(target):
            raise _gap(f"moves {source} to {target}, which the overlay cannot do", target)

    def _mount_of(self, path: str) -> str | None:
        direct = (each for each in self._writable if is_under(path, [each]))
        return max(direct, key=len, default=None) or self._overlays.top_of(path)


def _has_effect(request: Request, status: os.stat_result | None, creates: bool) -> bool:
    """False for a call that is bound to fail, and for a write to a pipe or a socket."""
    kind = request.call.kind
    if not status:
        return creates
    if kind == "open":
        flags = request.open_flags
        is_written = flags & calls.WRITE_FLAGS & ~os.O_CREAT and not flags & os.O_EXCL
        return bool(is_written) and (stat.S_ISREG(status.st_mode) or flags & os.O_TMPFILE == os.O_TMPFILE)
    return kind == "rename" or not creates


def _device(path: str) -> int:
    while not os.path.exists(path := os.path.dirname(path)):
        pass
    return os.stat(path).st_dev


def _gap(act: str, path: str) -> OverlayGapError:
    return OverlayGapError(act, remedy(path))
