"""Carries out file operations, given as triples of arguments, and prints what it sees."""

import mmap
import os
import shutil
import stat
import sys


def put(mode):
    def write(path, text):
        with open(path, mode) as file:
            file.write(text)

    return write


def read(path, _):
    with open(path, "rb") as file:
        return os.fstat(file.fileno()).st_size and mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ).read()


def describe(path, _):
    status = os.stat(path)
    return oct(status.st_mode), stat.S_ISREG(status.st_mode) and status.st_size, os.path.realpath(path)


OPERATIONS = {
    "write": put("w"),
    "append": put("a"),
    "create": put("x"),
    "patch": put("r+"),
    "truncate": lambda path, _: os.truncate(path, 3),
    "chmod": lambda path, _: os.chmod(path, 0o700),
    "mkdir": lambda path, _: os.makedirs(path),
    "unlink": lambda path, _: os.unlink(path),
    "rmtree": lambda path, _: shutil.rmtree(path),
    "rename": os.replace,
    "symlink": os.symlink,
    "link": os.link,
    "copy": shutil.copy2,
    "read": read,
    "list": lambda path, _: sorted(
        (each.name, each.is_dir(), each.is_symlink()) for each in os.scandir(path)
    ),
    "stat": describe,
    "enter": lambda path, _: os.chdir(path) or os.getcwd(),
}

for what, first, second in zip(*[iter(sys.argv[1:])] * 3, strict=True):
    try:
        seen = OPERATIONS[what](first, second)
    except OSError as error:
        seen = error.strerror or error
    print(seen, "<- python", what, first, second)
