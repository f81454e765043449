"""Runs a command as it would run on machines that allow more or less: `python machines.py KIND COMMAND...`.

Where the tests run as root, the ordinary user is `nobody`, in a mount namespace in which this Python and the
test's folders can be reached.
"""

import ctypes
import errno
import os
import struct
import subprocess
import sys
from pathlib import Path

NOBODY = 65534
_NUMBERS = {
    "x86_64": {"unshare": 272, "mount": 165, "seccomp": 317, "landlock": 444},
    "aarch64": {"unshare": 97, "mount": 40, "seccomp": 277, "landlock": 444},
}
# Whether the user is an ordinary one, and the system calls that the machine refuses.
KINDS = {
    "root": (False, []),
    "user": (True, []),
    "docker": (False, ["unshare", "mount"]),
    "ubuntu": (True, ["mount"]),  # AppArmor gives a namespace, and no rights in it.
    "overlay only": (True, ["seccomp", "landlock"]),
    "nothing": (True, ["unshare", "mount", "landlock"]),
}
_libc = ctypes.CDLL(None, use_errno=True)


def on_machine(kind, folder, command, small_disk=None, **options):
    """Runs the command in FOLDER/project, with its home and temporary files beside that.

    `small_disk` is the size of a disk in memory that holds the temporary files.
    """
    import pytest

    if os.geteuid() and (kind == "root" or small_disk):
        pytest.skip("needs root")
    for name in ("project", "home", "tmp"):
        (folder / name).mkdir(exist_ok=True)
    if KINDS[kind][0] and not os.geteuid():
        subprocess.run(["chown", "-hR", "--from=0:0", f"{NOBODY}:{NOBODY}", folder], check=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "SAMESTEP_"))}
    env |= {"HOME": f"{folder}/home", "TMPDIR": f"{folder}/tmp", "SAMESTEP_MACHINE_LOCK": f"{folder}/lock"}
    env |= {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "LC_ALL": "C", "no_proxy": "*"}
    env |= {"DVC_SITE_CACHE_DIR": f"{folder}/dvc", "SMALL_DISK": small_disk or ""} | options.pop("env", {})
    words = [sys.executable, __file__, kind, *map(str, command)]
    return subprocess.run(words, cwd=folder / "project", env=env, capture_output=True, text=True, **options)


def _mount(*words):
    subprocess.run(["mount", "--no-canonicalize", *map(str, words)], check=True, close_fds=False)


def _open_way_to(paths):
    """Lays a folder that anyone may enter over each one above these paths that only root may."""
    for closed in sorted({above for path in paths for above in path.parents}):
        if not closed.stat().st_mode & 1 and closed.stat().st_uid != NOBODY:
            inner = {closed / path.relative_to(closed).parts[0] for path in paths if closed in path.parents}
            opened = {path: os.open(path, os.O_PATH) for path in inner}
            _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", closed)
            for path, descriptor in opened.items():
                path.mkdir()
                _mount("--bind", f"/proc/{os.getpid()}/fd/{descriptor}", path)


def _refuse(names):
    code = [(0x20, 0, 0, 0)]
    for name in names:
        code += [(0x15, 0, 1, _NUMBERS[os.uname().machine][name]), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    code.append((0x06, 0, 0, 0x7FFF0000))
    buffer = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in code))
    assert _libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert _libc.prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(code), ctypes.addressof(buffer))) == 0


def _main(kind, command):
    is_ordinary, refused = KINDS[kind]
    if not os.geteuid():
        assert _libc.unshare(0x20000) == 0, "the tests need to make a mount namespace"
        _mount("--make-rprivate", "/")
        if is_ordinary:
            here = Path.cwd()
            needed = [sys.base_prefix, sys.prefix, __file__, Path(__file__).parents[2] / "src", here]
            _open_way_to([Path(path).resolve() for path in needed])
            os.chdir(here)
        if size := os.environ.get("SMALL_DISK"):
            _mount("-t", "tmpfs", "-o", f"size={size}", "tmpfs", os.environ["TMPDIR"])
        if is_ordinary:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
    if refused:
        _refuse(refused)
    os.execvp(command[0], command)


if __name__ == "__main__":
    _main(sys.argv[1], sys.argv[2:])
