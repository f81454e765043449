"""The files that a redirected job sees: the real ones, under a private layer that holds its changes.

The layer's copy of /a/b is ROOT/a/b. A copy of a real folder holds only what has changed, and a folder
MARKS. In that, the link `real` names the folder whose other entries show through, and `gone` has an empty
file for each that was removed. All of this is on the disk, so the nodes of one job can share a layer.

Paths are those that the job knows, absolute and without links. Errors are those that the kernel would give.
"""

import contextlib
import errno
import os
import shutil
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from samestep.probe.written import MARKS
from samestep.protection.kernel import error
from samestep.protection.plan import RefusalError, is_device, is_under, remedy
from samestep.protection.scratch import delete_tree

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2


class _Folder(NamedTuple):
    copy: str | None
    real: str | None
    """The folder whose entries show through. It is elsewhere if the job has moved it."""


class Layer:
    def __init__(self, roots: dict[str, str], writable: list[str], spare: str, is_shared: bool) -> None:
        """`roots` has the layer's folder for "/", and for each path whose changes are kept elsewhere.

        `spare` is an empty folder on the file system of the first.
        """
        self._roots = dict(sorted(roots.items(), reverse=True))
        self.aliases = {root: path for path, root in roots.items()}
        self._writable = tuple(os.path.join(path, "") for path in writable)
        self._spare, self._news = spare, f"{spare}/news" if is_shared else None
        self._last_news = b""
        """What that file held. A node writes something new to it whenever it changes a folder or a link."""
        self._began = time.time()
        self._folders: dict[str, _Folder] = {}
        self._moved: dict[str, str] = {}
        """Where the job sees each real folder that it has moved."""
        self._linked: dict[tuple[int, int], str] = {}
        """The copy of each real file that has several names, by its device and inode."""
        self._unlisted: set[str] = set()
        self.version = 0
        """Grows whenever a folder or a link changes."""
        for path, root in roots.items():
            self._copy_folder(path, root)

    def leave_unlisted(self, path: str) -> None:
        """For samestep's own folders, which a job that clears its temporary files would delete."""
        self._unlisted.add(path)
        self.to_change(os.path.dirname(path))

    def is_direct(self, path: str) -> bool:
        """Whether the job works on the real file."""
        return f"{path}/".startswith(self._writable) or is_device(path)

    def holds(self, found: str) -> bool:
        """Whether what `find` gave is in the layer."""
        return is_under(found, [*self._roots.values(), self._spare])

    def find(self, path: str) -> str:
        """Where the file is on the disk. If the job sees no such file, there is none there either."""
        if path in self._roots or self.is_direct(path):
            return self._roots.get(path, path)
        folder, name = os.path.split(path)
        copy, real = self._folder(folder)
        if not real or (copy and (_exists(f"{copy}/{name}") or _exists(f"{copy}/{MARKS}/gone/{name}"))):
            return self._copy_of(path)
        found = os.path.join(real, name)
        if self._linked:
            with contextlib.suppress(OSError):
                status = os.lstat(found)
                return self._linked.get((status.st_dev, status.st_ino), found)
        return found

    def shown(self, found: str) -> str:
        """The path by which the job knows a file on the disk."""
        for known, path in (*self.aliases.items(), *self._moved.items()):
            if is_under(found, [known]):
                return os.path.normpath(os.path.join(path, os.path.relpath(found, known)))
        return found

    def real_folder(self, path: str) -> str | None:
        """The real folder that the job sees there, whatever it has changed in it."""
        return self._folder(path).real

    def is_untouched(self, folder: str) -> bool:
        """Whether the job sees the real entries of the folder. That holds until `version` grows."""
        return not self._linked and self._folder(folder) == (None, folder)

    def is_merged(self, path: str) -> bool:
        """Whether it is a real folder in which the job has changed something."""
        return all(self._folder(path))

    def entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        copy, real = self._folder(folder)
        own = {entry.name: entry for entry in os.scandir(copy)} if copy else {}
        gone = set(os.listdir(f"{copy}/{MARKS}/gone")) if own.pop(MARKS, None) else set()
        for entry in os.scandir(real) if real else ():
            if entry.name in own or (entry.name not in gone and entry.path not in self._unlisted):
                yield own.pop(entry.name, entry)
        yield from own.values()

    def to_make(self, path: str) -> str:
        """Where to make a new file of that path."""
        if _exists(self.find(path)):
            raise error(errno.EEXIST)
        return os.path.join(self.to_fill(os.path.dirname(path), path), os.path.basename(path))

    def to_fill(self, folder: str, path: str | None = None) -> str:
        """Where to add or remove the folder's entries, or the one at `path`."""
        if self.is_direct(path or folder):
            return folder
        copy, real = self._folder(folder)
        if not (copy or real):
            raise error(errno.ENOTDIR if _exists(self.find(folder)) else errno.ENOENT)
        # The copy of the user's own folder has its permissions, which the job may have changed.
        is_foreign = real and (os.stat(real).st_uid != os.geteuid() or _is_read_only(real))
        _require_writable(real if real and is_foreign else self.find(folder))
        return self.to_change(folder)

    def to_change(self, path: str, keeps_content: bool = True) -> str:
        """Where to change the file. A real one is first copied into the layer."""
        found, copy = self.find(path), self._copy_of(path)
        status = os.lstat(found)
        if found == copy or self.is_direct(path):
            return found
        with _opened_up(self.to_change(os.path.dirname(path))):
            if stat.S_ISDIR(status.st_mode):
                self._copy_folder(found, copy)
            elif self.holds(found):
                os.link(found, copy, follow_symlinks=False)
            else:
                self._copy_file(found, copy, status, keeps_content)
        return copy

    def remove(self, path: str, is_folder: bool) -> None:
        mode = os.lstat(found := self.find(path)).st_mode
        if self.is_direct(path):
            (os.rmdir if is_folder else os.unlink)(found)
        elif is_folder != stat.S_ISDIR(mode):
            raise error(errno.ENOTDIR if is_folder else errno.EISDIR)
        elif path in self._roots:
            raise error(errno.EBUSY)
        elif is_folder and any(self.entries(path)):
            raise error(errno.ENOTEMPTY)
        else:
            self._discard(path)
        if not stat.S_ISREG(mode):
            self.forget()

    def link(self, source: str, path: str) -> None:
        if stat.S_ISDIR(os.lstat(self.find(source)).st_mode):
            raise error(errno.EEXIST if _exists(self.find(path)) else errno.EPERM)
        new = self.to_make(path)
        if self.is_direct(source) == self.is_direct(path):
            os.link(self.to_change(source), new, follow_symlinks=False)
        else:  # A write through one of the names would reach the other.
            shutil.copy2(self.find(source), new, follow_symlinks=False)

    def rename(self, source: str, path: str, flags: int) -> None:
        if flags & RENAME_EXCHANGE:
            os.lstat(self.find(path))
            aside = f"{source}.{os.urandom(8).hex()}"
            for old, new in ((source, aside), (path, source), (aside, path)):
                self.rename(old, new, 0)
            return
        status = os.lstat(self.find(source))
        if self._check_rename(source, path, status, flags):
            new = os.path.join(self.to_fill(os.path.dirname(path), path), os.path.basename(path))
            self.to_fill(os.path.dirname(source), source)
            if self.is_direct(source) == self.is_direct(path):
                self._move(source, path, new, stat.S_ISDIR(status.st_mode))
            else:
                self._move_across(source, path, new)
        if not stat.S_ISREG(status.st_mode) or self._folders.get(path):
            self.forget()

    def forget(self) -> None:
        """A folder or a link has changed."""
        self._drop_known()
        if self._news:
            with open(os.open(self._news, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(os.urandom(8))

    def catch_up(self) -> None:
        """Comes before each call. Opening a file makes a network file system ask its server."""
        if self._news:
            with open(os.open(self._news, os.O_RDONLY | os.O_CREAT, 0o600), "rb", buffering=0) as file:
                news = file.read(8)
            if news != self._last_news:
                self._last_news = news
                self._drop_known()

    def _drop_known(self) -> None:
        self._folders.clear()
        self.version += 1

    def _check_rename(self, source: str, path: str, status: os.stat_result, flags: int) -> bool:
        """False if there is nothing to do."""
        is_folder, found = stat.S_ISDIR(status.st_mode), self.find(path)
        old = os.lstat(found) if _exists(found) else None
        if self._device(os.path.dirname(source)) != self._device(os.path.dirname(path)):
            raise error(errno.EXDEV)
        if old and flags & RENAME_NOREPLACE:
            raise error(errno.EEXIST)
        if old and os.path.samestat(old, status):
            return False
        if is_under(path, [source]) or is_under(source, [path]):
            raise error(errno.EINVAL if is_under(path, [source]) else errno.ENOTEMPTY)
        if old and is_folder != stat.S_ISDIR(old.st_mode):
            raise error(errno.ENOTDIR if is_folder else errno.EISDIR)
        if old and is_folder and any(self.entries(path)):
            raise error(errno.ENOTEMPTY)
        if old and stat.S_ISLNK(old.st_mode):
            self.forget()
        return True

    def _move(self, source: str, path: str, new: str, is_folder: bool) -> None:
        old = self.to_change(source)
        if is_folder and _exists(new) and not self.is_direct(path):
            delete_tree(new)  # It holds only marks.
        os.rename(old, new)
        if not self.is_direct(source):
            self._hide(source)
        if is_folder:
            self.forget()
            self._note_move(source, path)

    def _move_across(self, source: str, path: str, new: str) -> None:
        """Between a path that is really written and one that is not."""
        found = self.find(source)
        if self.is_direct(source) and not self._is_new(found):
            raise RefusalError(f"it moves {source} to {path}, where it would be lost. {remedy(path)}")
        partial = f"{new}.{os.urandom(8).hex()}"
        self._export(source, partial)
        if os.path.isdir(new) and not os.path.islink(new):
            delete_tree(new)
        os.rename(partial, new)
        self._discard(source)

    def _is_new(self, found: str) -> bool:
        """Whether all that it holds was written during the run."""
        inside = (os.path.join(folder, name) for folder, _, names in os.walk(found) for name in names)
        return all(os.lstat(each).st_mtime >= self._began - 0.05 for each in (found, *inside))

    def _export(self, path: str, destination: str) -> None:
        if os.path.islink(found := self.find(path)) or not os.path.isdir(found):
            shutil.copy2(found, destination, follow_symlinks=False)
            return
        os.mkdir(destination)
        for entry in self.entries(path):
            self._export(os.path.join(path, entry.name), os.path.join(destination, entry.name))

    def _discard(self, path: str) -> None:
        own = os.path.join(self.to_fill(os.path.dirname(path), path), os.path.basename(path))
        if not self.is_direct(path):
            self._hide(path)
        if os.path.isdir(own) and not os.path.islink(own):
            delete_tree(own)
        elif _exists(own):
            os.unlink(own)

    def _hide(self, path: str) -> None:
        folder, name = os.path.split(path)
        copy, real = self._folder(folder)
        if copy and real and _exists(os.path.join(real, name)):
            os.close(os.open(f"{copy}/{MARKS}/gone/{name}", os.O_CREAT, 0o600))
            os.utime(copy)  # Python's import trusts its listing of a folder until that folder's time changes.

    def _note_move(self, source: str, path: str) -> None:
        moved = {real: renamed(shown, source, path) for real, shown in self._moved.items()}
        if real := self.real_folder(path):
            moved[real] = path
        self._moved = dict(sorted(moved.items(), reverse=True))

    def _device(self, folder: str) -> int:
        """The file system on which the folder would be without protection."""
        while not (real := self.real_folder(folder)):
            folder = os.path.dirname(folder)
        return os.stat(real).st_dev

    def _folder(self, path: str) -> _Folder:
        if known := self._folders.get(path):
            return known
        found = self.find(path)
        if os.path.islink(found) or not os.path.isdir(found):
            return _Folder(None, None)
        if self.holds(found):
            mark = f"{found}/{MARKS}/real"
            known = _Folder(found, os.readlink(mark) if os.path.islink(mark) else None)
        else:
            known = _Folder(None, found)
        self._folders[path] = known
        return known

    def _copy_of(self, path: str) -> str:
        top = next(each for each in self._roots if is_under(path, [each]))
        return os.path.join(self._roots[top], path[len(top) :].lstrip("/")).rstrip("/")

    def _copy_folder(self, real: str, copy: str) -> None:
        status = os.stat(real)
        with _made_at_once(copy) as partial:
            os.makedirs(f"{partial}/{MARKS}/gone")
            os.symlink(real, f"{partial}/{MARKS}/real")
            _take_over(partial, status, 0 if status.st_uid == os.geteuid() else stat.S_IRWXU)
        self.forget()

    def _copy_file(self, real: str, copy: str, status: os.stat_result, keeps_content: bool) -> None:
        with _made_at_once(copy) as partial:
            if stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(real), partial)
            elif stat.S_ISREG(status.st_mode) and keeps_content:
                shutil.copy2(real, partial)
            else:
                os.mknod(partial, status.st_mode)
            _take_over(partial, status)
        if status.st_nlink > 1 and is_under(copy, [self._roots["/"]]):
            name = f"{self._spare}/{status.st_dev}-{status.st_ino}"
            with contextlib.suppress(FileExistsError):
                os.link(copy, name, follow_symlinks=False)
            self._linked[status.st_dev, status.st_ino] = name
            self.forget()


def renamed(path: str, old: str, new: str) -> str:
    """What becomes of the path when `old` is moved to `new`."""
    return new + path[len(old) :] if is_under(path, [old]) else path


def _exists(path: str) -> bool:
    return os.access(path, os.F_OK, follow_symlinks=False)


def _require_writable(real: str) -> None:
    """The job is refused what its user would be refused."""
    if not os.access(real, os.W_OK):
        raise error(errno.EROFS if _is_read_only(real) else errno.EACCES)


def _is_read_only(path: str) -> bool:
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)


@contextlib.contextmanager
def _opened_up(folder: str) -> Iterator[None]:
    """A file can be changed although its folder cannot, and its copy must then get into that folder."""
    if os.access(folder, os.W_OK):
        yield
        return
    os.chmod(folder, (mode := stat.S_IMODE(os.stat(folder).st_mode)) | stat.S_IWUSR)
    try:
        yield
    finally:
        os.chmod(folder, mode)


def _take_over(copy: str, status: os.stat_result, permissions: int = 0) -> None:
    """Gives the copy the owner, permissions and times of the original, as far as it can."""
    with contextlib.suppress(OSError):
        os.chown(copy, status.st_uid, status.st_gid, follow_symlinks=False)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(copy, stat.S_IMODE(status.st_mode) | permissions)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


@contextlib.contextmanager
def _made_at_once(copy: str) -> Iterator[str]:
    """Gives another name under which to make the copy. If another node is quicker, its copy counts."""
    partial = os.path.join(os.path.dirname(copy), f"{MARKS}{os.urandom(8).hex()}")
    yield partial
    if os.path.islink(partial) or not os.path.isdir(partial):
        with contextlib.suppress(FileExistsError):
            os.link(partial, copy, follow_symlinks=False)
        os.unlink(partial)
        return
    try:
        os.rename(partial, copy)
    except OSError:
        delete_tree(partial)
        if not os.path.isdir(copy):
            raise
