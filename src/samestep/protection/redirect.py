"""Carries out a job's file calls on its layer. The kernel gets those that it would answer alike."""

import contextlib
import ctypes
import errno
import filecmp
import itertools
import os
import stat
import struct
import threading
from typing import NamedTuple

from samestep.protection import calls, descriptors, kernel, paths
from samestep.protection.directories import WorkingDirectories
from samestep.protection.layer import Layer
from samestep.protection.listings import Listings
from samestep.protection.plan import Plan, RefusalError, is_device, is_under, remedy
from samestep.protection.request import Named, Request
from samestep.protection.seccomp import Answer, Listener, Opened
from samestep.protection.supervisor import PostponedError

_LARGEST_BUFFER = 1 << 16
_SPECIAL_NAMES = ("", ".", "..", "self", "thread-self")
_BYTE = ctypes.create_string_buffer(1)
_UNNAMED_FILE = os.O_TMPFILE & ~os.O_DIRECTORY


class _File(NamedTuple):
    path: str
    """As the job knows it, absolute and without links."""
    is_plain: bool
    """Whether the kernel, given the call's own words, would come to this path."""
    named: Named


class Redirect:
    def __init__(self, plan: Plan, layer: Layer, listener: Listener, sockets: str) -> None:
        """`sockets` is a folder with a short path, in which the job may really make them."""
        self._sockets, self._socket_numbers = sockets, itertools.count()
        self._layer, self._listener, self._forbidden = layer, listener, plan["forbidden"]
        self._probe = f"{plan['probe']}/"
        self._directories, self._listings = WorkingDirectories(), Listings(layer)
        self._walked: dict[str, tuple[str, bool]] = {}
        """Where each folder that the job has named leads, and whether the kernel would come there too."""
        self._untouched: set[str] = set()
        self._version = layer.version

    def __call__(self, request: Request, named: list[Named]) -> Answer:
        kind = request.call.kind
        if kind == "open":
            self._listings.drop_closed()
        self._layer.catch_up()
        if self._version != self._layer.version:
            self._walked, self._untouched, self._version = {}, set(), self._layer.version
        only_reads = kind == "look" or (kind == "open" and not request.open_flags & calls.WRITE_FLAGS)
        if only_reads and self._is_surely_real(request, named[0]):
            return None
        # The probe reads the layer itself through a link in its folder.
        if named and all(each.path.startswith(self._probe) for each in named):
            return None
        if kind == "list":
            return self._list(request, named[0])
        if kind == "link":  # The kernel finds a missing source before it looks at the new name.
            os.lstat(self._layer.find(self._file(request, named[0]).path))
        answer: Answer = getattr(self, f"_{kind}")(request, *(self._file(request, each) for each in named))
        return answer

    def _is_surely_real(self, request: Request, named: Named) -> bool:
        """A short cut for the most common call, which reads a file in a folder that is known to be real."""
        path = named.path
        if not path.startswith("/"):
            if named.folder != calls.AT_FDCWD or self._directories.of(request):
                return False
            path = f"{os.readlink(request.link(named.folder))}/{path}"
        folder, _, name = path.rpartition("/")
        return folder in self._untouched and name not in _SPECIAL_NAMES and not _is_link(path)

    def _file(self, request: Request, named: Named) -> _File:
        path, is_plain = named.path, True
        if not path.startswith("/"):
            link = request.link(named.folder)
            if named.folder != calls.AT_FDCWD and not os.path.islink(link):
                raise kernel.error(errno.EBADF)
            if not path and named.folder != calls.AT_FDCWD and paths.is_only_a_descriptor(link):
                return _File(link, True, named)
            known = os.readlink(link)
            start = (named.folder == calls.AT_FDCWD and self._directories.of(request)) or None
            start = start or self._layer.shown(known)
            path, is_plain = f"{start}/{path}" if path else start, start == known
        folder, _, name = path.rpartition("/")
        if name not in _SPECIAL_NAMES:
            parent, is_parent_plain = self._walk_to_folder(request, folder)
            if not os.path.islink(self._layer.find(own := os.path.join(parent, name))):
                return _File(own, is_plain and is_parent_plain, named)
        follows = named.follows or (not name and request.call.kind in ("look", "open", "change"))
        path, is_way_plain = self._walk(request, path, follows)[:2]
        return _File(path, is_plain and is_way_plain, named)

    def _walk_to_folder(self, request: Request, folder: str) -> tuple[str, bool]:
        if not (known := self._walked.get(folder)):
            path, is_plain, is_lasting = self._walk(request, f"{folder}/.", True)
            known = path, is_plain
            if is_lasting:
                self._walked[folder] = known
                if is_plain and self._layer.is_untouched(path) and not is_device(path):
                    self._untouched.add(folder)
        return known

    def _walk(self, request: Request, path: str, follows: bool) -> tuple[str, bool, bool]:
        """Where it leads, whether the kernel would come there too, and whether that holds for any process."""
        layer = self._layer
        end, passed = paths.resolve(path, follows, request.thread, layer)
        is_plain = all(each in (layer.find(each), layer.real_folder(each)) for each in passed)
        is_lasting = not any(each.startswith("/proc/") for each in passed)
        return end, is_plain and layer.aliases.keys().isdisjoint(passed), is_lasting

    def _is_untouched(self, file: _File) -> bool:
        return file.is_plain and self._layer.find(file.path) == file.path

    def _look(self, request: Request, file: _File) -> Answer:
        if self._is_untouched(file):
            return None
        real = self._layer.real_folder(file.path) if "stat" in request.call.name else None
        if real and request.call.name == "statfs":
            return _repeat(request, real)
        return _repeat(request, self._layer.find(file.path), real)

    def _open(self, request: Request, file: _File) -> Answer:
        layer, flags = self._layer, request.open_flags
        writes = flags & calls.WRITE_FLAGS and not flags & os.O_PATH
        if (not writes or is_device(file.path)) and self._is_untouched(file):
            return None
        self._require_allowed(file)
        found = layer.find(file.path)
        mode = os.lstat(found).st_mode if os.path.lexists(found) else 0
        if flags & os.O_CREAT and (file.named.path.endswith("/") or (mode and flags & os.O_EXCL)):
            raise kernel.error(errno.EEXIST if mode and flags & os.O_EXCL else errno.EISDIR)
        if flags & (os.O_CREAT | _UNNAMED_FILE):
            os.umask(int(request.status("Umask"), 8))
        if flags & _UNNAMED_FILE:
            found = layer.to_fill(file.path)
        elif stat.S_ISDIR(mode):
            found = layer.real_folder(file.path) or found
        elif not mode and flags & os.O_CREAT:
            found = layer.to_make(file.path)
        elif stat.S_ISREG(mode) and flags & calls.WRITE_FLAGS & ~os.O_CREAT and writes:
            found = self._to_write(request, file, keeps_content=not flags & os.O_TRUNC)
        if flags & os.O_PATH:  # The kernel hands on no such descriptor.
            if stat.S_ISLNK(mode) and not flags & os.O_DIRECTORY:
                raise kernel.error(errno.EOPNOTSUPP)
            flags = os.O_NONBLOCK | flags & (os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC)
        if stat.S_ISFIFO(mode):  # This waits for the other end, whose `open` needs the guard too.
            threading.Thread(target=self._open_pipe, args=(request, found, flags), daemon=True).start()
            raise PostponedError
        return Opened(os.open(found, flags, request.argument("mode")), flags)

    def _open_pipe(self, request: Request, found: str, flags: int) -> None:
        try:
            self._listener.answer(request, Opened(os.open(found, flags), flags))
        except OSError as error:
            self._listener.answer(request, -(error.errno or errno.EIO))

    def _to_write(self, request: Request, file: _File, keeps_content: bool) -> str:
        """Where to change the file's content."""
        found = self._layer.find(file.path)
        if self._layer.holds(found) or self._layer.is_direct(file.path):
            return self._layer.to_change(file.path)
        if not os.access(found, os.W_OK):
            raise kernel.error(errno.EACCES if os.path.exists(found) else errno.ENOENT)
        if descriptors.is_mapped(found):
            raise RefusalError(f"it changes {file.path} while it has it mapped. {remedy(file.path)}")
        return self._copy(request, file, keeps_content)

    def _copy(self, request: Request, file: _File, keeps_content: bool = True) -> str:
        """Copies a real file into the layer, and leads the descriptors that read it to the copy."""
        self._require_allowed(file)
        found = self._layer.find(file.path)
        copy = self._layer.to_change(file.path, keeps_content)
        if copy == found or not os.path.isfile(found) or os.path.islink(found):
            return copy
        for pid, number in descriptors.holders(found):
            if pid == int(request.status("Tgid")):
                position, flags = descriptors.position_and_flags(request.link(number))
                os.lseek(descriptor := os.open(copy, flags & ~os.O_PATH), position, os.SEEK_SET)
                self._listener.replace(request, number, Opened(descriptor, flags))
            elif request.call.kind in ("open", "resize"):
                cause = f"it changes {file.path} while another of its processes reads it"
                raise RefusalError(f"{cause}. {remedy(file.path)}")
        return copy

    def _require_allowed(self, file: _File) -> None:
        """Landlock does not see what the guard opens."""
        found = self._layer.find(file.path)
        if is_under(found, self._forbidden) and not os.path.isdir(found):
            raise kernel.error(errno.EACCES)

    def _resize(self, request: Request, file: _File) -> Answer:
        return _repeat(request, self._to_write(request, file, keeps_content=True))

    def _change(self, request: Request, file: _File) -> Answer:
        if is_device(file.path) and file.is_plain:
            return None
        return _repeat(request, self._copy(request, file))

    def _make(self, request: Request, file: _File) -> Answer:
        os.umask(int(request.status("Umask"), 8))
        result = _repeat(request, self._layer.to_make(file.path))
        self._layer.forget()
        return result

    def _remove(self, request: Request, file: _File) -> Answer:
        is_folder = request.call.name == "rmdir" or bool(request.argument("n") & calls.AT_REMOVEDIR)
        _require_name(file, errno.EINVAL if is_folder else errno.EISDIR)
        self._layer.remove(file.path, is_folder)
        return 0

    def _rename(self, request: Request, source: _File, target: _File) -> Answer:
        for file in (source, target):
            _require_name(file, errno.EBUSY)
        self._require_allowed(source)
        self._layer.rename(source.path, target.path, request.argument("n"))
        self._directories.note_move(source.path, target.path)
        return 0

    def _link(self, request: Request, source: _File, target: _File) -> Answer:
        self._require_allowed(source)
        if is_device(source.path):  # A file that was opened without a name gets one.
            new = os.fsencode(self._layer.to_make(target.path))
            words = calls.AT_FDCWD, os.fsencode(source.path), calls.AT_FDCWD, new, calls.AT_SYMLINK_FOLLOW
            return kernel.checked(kernel.libc.linkat(*words))
        self._layer.link(source.path, target.path)
        return 0

    def _bind(self, request: Request, file: _File | None = None) -> Answer:
        """Only the caller can bind its socket. So it is given the address of one in the scratch folder."""
        if not file or (file.is_plain and self._layer.is_direct(file.path)):
            return None
        if os.path.lexists(self._layer.find(file.path)):
            raise kernel.error(errno.EADDRINUSE)
        new = self._layer.to_make(file.path)
        if not _is_same(
            request, file.named._replace(path=os.path.dirname(file.named.path)), os.path.dirname(new)
        ):
            _readdress(request, file, stand_in := f"{self._sockets}/{next(self._socket_numbers)}")
            os.symlink(stand_in, new)
        return None

    def _connect(self, request: Request, file: _File | None = None) -> Answer:
        if file and not _is_same(request, file.named, found := self._layer.find(file.path)):
            os.stat(found)
            _readdress(request, file, found)
        return None

    def _execute(self, request: Request, file: _File) -> Answer:
        found = self._layer.find(file.path)
        if self._is_untouched(file) or _is_same(request, file.named, found):
            return None
        if not os.access(found, os.X_OK) or os.path.isdir(found):
            raise kernel.error(errno.EACCES if os.path.exists(found) else errno.ENOENT)
        # A wrapper's `chmod +x` has copied the file, and changed nothing.
        can_start_real = _is_same(request, file.named, file.path) and os.access(file.path, os.X_OK)
        if can_start_real and filecmp.cmp(file.path, found, shallow=False):
            return None
        if self._layer.holds(found):
            cause = f"it starts the program {file.path}, which it wrote, and redirection cannot do that"
            advice = "Start it through its interpreter, or write it under $TMPDIR"
            raise RefusalError(f"{cause}. {advice}. {remedy(os.path.dirname(file.path))}")
        cause = f"it starts {file.named.path} by way of a folder or link that it made"
        raise RefusalError(f"{cause}, and redirection cannot do that. Start it by its absolute path")

    def _list(self, request: Request, named: Named) -> Answer:
        known = os.readlink(request.link(named.folder))
        folder = self._layer.shown(known)
        is_merged = self._layer.is_merged(folder) and self._layer.real_folder(folder) == known
        return self._listings.read(request, folder) if is_merged else None

    def _enter(self, request: Request, file: _File) -> Answer:
        found = self._layer.real_folder(file.path) or self._layer.find(file.path)
        if not stat.S_ISDIR(os.stat(found).st_mode):
            raise kernel.error(errno.ENOTDIR)
        if not os.access(found, os.X_OK):
            raise kernel.error(errno.EACCES)
        can_enter = _is_same(request, file.named, found)
        self._directories.enter(request, None if can_enter else file.path)
        return None if can_enter else 0

    def _locate(self, request: Request) -> Answer:
        known = os.readlink(request.link(calls.AT_FDCWD))
        folder = self._directories.of(request) or self._layer.shown(known)
        if folder == known:
            return None
        if len(text := os.fsencode(folder) + b"\0") > request.arguments[1]:
            raise kernel.error(errno.ERANGE)
        request.write(request.arguments[0], text)
        return len(text)

    def _exit(self, request: Request) -> Answer:
        self._directories.before_exit()
        return None


def _readdress(request: Request, file: _File, path: str) -> None:
    """Overwrites the path in the address of the caller's socket."""
    room = len(os.fsencode(file.named.path))
    with contextlib.suppress(OSError):
        if len(text := os.fsencode(path)) <= room:
            return request.write(request.arguments[1] + 2, text.ljust(room, b"\0"))
    cause = f"it uses the socket {file.path}, and redirection cannot do that at so short a path"
    raise RefusalError(f"{cause}. Put it under $TMPDIR. {remedy(os.path.dirname(file.path))}")


def _is_link(path: str) -> bool:
    """Several times as quick as os.path.islink."""
    return bool(kernel.libc.readlink(os.fsencode(path), _BYTE, 1) > 0)


def _require_name(file: _File, number: int) -> None:
    if os.path.basename(file.named.path.rstrip("/")) in ("", ".", ".."):
        raise kernel.error(number)


def _is_same(request: Request, named: Named, found: str) -> bool:
    """Whether the kernel, given the call's own words, would come to that file on the disk."""
    path = os.path.join(request.link(named.folder), named.path) if named.path else request.link(named.folder)
    try:
        return os.path.samefile(path, found)
    except OSError:
        return False


def _repeat(request: Request, found: str, real_folder: str | None = None) -> int:
    """Makes the same call on that file. The status of a folder keeps the identity of the real one."""
    arguments: list[object] = []
    output, opened = None, []
    for i, word in enumerate(request.call.arguments):
        value, (kind, _, length) = request.arguments[i], word.partition(":")
        size = min(request.arguments[i + 1], _LARGEST_BUFFER) if length == "*" else int(length or 0)
        if word in ("path", "name"):
            arguments.append(os.fsencode(found))
        elif word == "fd":
            opened.append(os.open(found, os.O_RDONLY | os.O_NONBLOCK))
            arguments.append(opened[0])
        elif word == "text" or (kind == "in" and value):
            arguments.append(request.read(value, size) if kind == "in" else request.text(value))
        elif kind == "out" and value:
            output = value, length, ctypes.create_string_buffer(size)
            arguments.append(output[2])
        else:
            is_size = i and request.call.arguments[i - 1].endswith("*")
            arguments.append(min(value, _LARGEST_BUFFER) if is_size else value)
    try:
        result = kernel.syscall(request.number, *arguments)
    finally:
        for descriptor in opened:
            os.close(descriptor)
    if output:
        address, length, buffer = output
        if real_folder:
            _set_identity(request.call.name, buffer, os.stat(real_folder))
        request.write(address, buffer.raw[:result] if length == "*" else buffer.raw)
    return result


def _set_identity(call: str, status: ctypes.Array[ctypes.c_char], real: os.stat_result) -> None:
    """Programs that delete a tree check that a folder is the one that they opened."""
    if call == "statx":
        struct.pack_into("=Q", status, 32, real.st_ino)
        struct.pack_into("=II", status, 136, os.major(real.st_dev), os.minor(real.st_dev))
    else:
        struct.pack_into("=QQ", status, 0, real.st_dev, real.st_ino)
