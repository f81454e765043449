"""Gives a process a mount namespace in which overlayfs covers the folders that it is likely to write.

All else is read-only there. bubblewrap could mount the same, but only for a program that it starts itself,
and a job may be a fork of a process that has imported torch.
"""

import contextlib
import ctypes
import errno
import os
import re
import stat
import struct
from typing import NamedTuple

from samestep.protection import calls, kernel
from samestep.protection.plan import SHARED_MEMORY, Plan, is_device, is_under

# Over NFS, Lustre, GPFS and FUSE, overlayfs refuses to mount or goes wrong later.
_SAFE = ("bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs")
# Only read, as a rule. A place inside one is covered all the same.
_SYSTEM = (
    "/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/lost+found", "/run", "/sbin", "/snap", "/usr",
    "/var",
)  # fmt: skip
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE, _SLAVE = 1 << 12, 1 << 14, 1 << 18, 1 << 19
_MOUNT_SETATTR, _AT_RECURSIVE, _READ_ONLY = 442, 0x8000, 1
_CAPABILITIES_VERSION = 0x20080522


class _Mount(NamedTuple):
    kind: str
    is_writable: bool


class Overlays:
    def __init__(self, plan: Plan, disk: str, memory: str) -> None:
        """`disk` and `memory` are folders for the layers. Nothing changes before `enter`."""
        self._plan, self._disk, self._mounts = plan, disk, _mounts()
        self.is_privileged = os.geteuid() == 0 and _maps_all_users()
        """Without privileges, overlayfs neither copies what others own nor moves a real folder."""
        roots = [entry.path for entry in os.scandir("/") if entry.is_dir(follow_symlinks=False)]
        others = [each for each in (*roots, *self._mounts) if not is_under(each, _SYSTEM)]
        tops: list[str] = []
        for top in sorted(filter(None, map(self._top_for, {*plan["places"], *others}))):
            if top not in tops and not any(self._reaches(above, top) for above in tops):
                tops.append(top)
        self.layers = {
            top: f"{memory if is_under(top, [SHARED_MEMORY]) else disk}/{i}" for i, top in enumerate(tops)
        }
        """The folder that gets the changes under each covered path."""

    def top_of(self, path: str) -> str | None:
        """The covered folder in which the path lies."""
        return max((top for top in self.layers if is_under(path, [top])), key=len, default=None)

    def can_copy(self, path: str) -> bool:
        status = os.lstat(path)
        return self.is_privileged or (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())

    def serves(self, folder: str) -> bool:
        """Whether the job can write there all that its user can."""
        if is_under(folder, self._plan["writable"]) or not os.access(folder, os.W_OK):
            return True
        return bool((top := self.top_of(folder)) and self._reaches(top, folder))

    def enter(self) -> None:
        """Changes this process for good, even if it fails."""
        user, group = os.geteuid(), os.getegid()
        if not self.is_privileged:  # overlayfs keeps its notes in these.
            os.setxattr(self._disk, "user.samestep", b"")
        # In a namespace of users, root would lose its access to the files of others.
        kernel.checked(kernel.libc.unshare(_NEW_MOUNTS | (_NEW_USERS if user else 0)), "a namespace")
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, content in maps.items() if user else ():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(content)
        _mount("none", "/", _RECURSIVE | _SLAVE)  # An automounter's new mounts still arrive.
        direct = self._cover()
        _set_read_only("/", True, _AT_RECURSIVE)
        for path in self.layers:
            _set_read_only(path, False)
        for path in [*direct, *(each for each in self._mounts if is_device(each) or is_under(each, direct))]:
            with contextlib.suppress(OSError):  # It is read-only anyway.
                if self._mount_of(path).is_writable:
                    _set_read_only(path, False)

    def finish(self, is_watched: bool) -> None:
        """Gives up the rights that mounting needed. `is_watched` says that the guard sees each write."""
        if not is_watched:
            _mount("none", "/", _RECURSIVE | _PRIVATE)  # A new mount would arrive writable.
        if os.geteuid():
            header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0))
            kernel.checked(kernel.libc.capset(header, bytes(24)))

    def _cover(self) -> list[str]:
        """Mounts the overlays, and on them the paths that stay real. Returns those."""
        sockets = [path for path in _sockets() if self.top_of(path)]  # None answers through an overlay.
        direct = [path for path in sorted({*self._plan["writable"], *sockets}) if os.path.exists(path)]
        for top, layer in self.layers.items():
            _make_like(layer, os.stat(top))
            os.mkdir(f"{layer}.work")
        # By descriptor, because each mount hides what is below it.
        names = [*direct, *self.layers, *self.layers.values(), *(f"{p}.work" for p in self.layers.values())]
        opened = {}
        for path in set(names):
            with contextlib.suppress(FileNotFoundError):
                opened[path] = f"/proc/self/fd/{os.open(path, os.O_PATH)}"
        for top, layer in self.layers.items():
            folders = f"lowerdir={opened[top]},upperdir={opened[layer]},workdir={opened[f'{layer}.work']}"
            # `volatile` spares the disk a flush of files that are about to be deleted.
            options = "redirect_dir=on,metacopy=off" if self.is_privileged else "userxattr"
            _mount("overlay", top, 0, "overlay", f"{folders},index=off,volatile,{options}")
        for path in direct:
            try:
                _mount(opened.get(path, path), path, _BIND | _RECURSIVE)
            except OSError:
                if path not in sockets:  # A socket may be gone by now.
                    raise
        for link in opened.values():
            os.close(int(os.path.basename(link)))
        return [path for path in direct if path not in sockets]

    def _top_for(self, place: str) -> str | None:
        """The highest folder above the place that one overlay can cover."""
        if is_device(place) or is_under(place, self._plan["writable"]):
            return None
        mount, top = self._mount_of(place), None
        while mount.kind in _SAFE and mount.is_writable and os.path.isdir(place):
            # The mounts inside a folder would be hidden.
            if place in _SYSTEM or any(each != place and is_under(each, [place]) for each in self._mounts):
                break
            if not os.access(place, os.W_OK | os.X_OK):
                break
            top = place
            if place in self._mounts or not self.can_copy(place):
                break
            place = os.path.dirname(place)
        return top

    def _reaches(self, top: str, path: str) -> bool:
        """Whether an overlay on `top` can copy each folder down to the path."""
        while path != top:
            if not is_under(path, [top]) or not self.can_copy(path):
                return False
            path = os.path.dirname(path)
        return True

    def _mount_of(self, path: str) -> _Mount:
        while path not in self._mounts and path != "/":
            path = os.path.dirname(path)
        return self._mounts.get(path, _Mount("", False))


def _mounts() -> dict[str, _Mount]:
    found = {}
    with open("/proc/self/mountinfo", "rb") as file:
        for words in map(bytes.split, file):
            path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), words[4])
            kind = words[words.index(b"-") + 1].decode(errors="replace")
            found[os.fsdecode(path)] = _Mount(kind, words[5].startswith(b"rw"))
    return found


def _sockets() -> set[str]:
    """The files at which this machine's programs listen."""
    with open("/proc/net/unix", "rb") as file:
        rows = (line.rstrip(b"\n").split(maxsplit=7) for line in file)
        names = {os.fsdecode(row[7]) for row in rows if row[7:] and row[7].startswith(b"/")}
    found = set()
    for path in map(os.path.realpath, names):
        with contextlib.suppress(OSError):
            found |= {path} if stat.S_ISSOCK(os.stat(path).st_mode) else set()
    return found


def _maps_all_users() -> bool:
    with open("/proc/self/uid_map") as file:
        return file.read().split() == ["0", "0", "4294967295"]


def _make_like(layer: str, real: os.stat_result) -> None:
    """The top of an overlay has the owner and permissions of its layer."""
    os.mkdir(layer)
    with contextlib.suppress(OSError):
        os.chown(layer, real.st_uid, real.st_gid)
    os.chmod(layer, stat.S_IMODE(real.st_mode) | stat.S_IRWXU)
    os.utime(layer, ns=(real.st_atime_ns, real.st_mtime_ns))


def _mount(source: str, path: str, flags: int, kind: str = "", options: str = "") -> None:
    words = os.fsencode(source), os.fsencode(path), kind.encode(), ctypes.c_ulong(flags), options.encode()
    kernel.checked(kernel.libc.mount(*words), f"a mount on {path}")


def _set_read_only(path: str, is_read_only: bool, flags: int = 0) -> None:
    change = struct.pack("4Q", _READ_ONLY * is_read_only, _READ_ONLY * (not is_read_only), 0, 0)
    try:
        kernel.syscall(_MOUNT_SETATTR, calls.AT_FDCWD, os.fsencode(path), flags, change, len(change))
    except OSError as error:
        reason = "it needs Linux 5.12" if error.errno == errno.ENOSYS else error.strerror
        raise OSError(error.errno, reason, f"a read-only mount of {path}") from None
