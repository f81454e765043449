"""Linux's system calls on files: their numbers, what each does, and what its arguments are."""

import os
from typing import NamedTuple

# The words for arguments:
#   at      the descriptor of the folder in which the next path starts
#   path    a path. If it ends in a link, that is followed
#   name    a path that is not followed
#   fd      the descriptor of the file itself
#   flags   AT_ flags, which can change whether a link is followed
#   how     the flags of `open`
#   mode    permissions, to which the umask applies
#   text    a string
#   in:N    N bytes that the call reads, and out:N bytes that it fills. With *, the next argument is N
#   n       any number
# A redirected job is told that the kernel lacks the `absent` ones. Programs then use the others, or poll.
_TABLE = """
    open          2    -    open    path how mode
    openat        257  56   open    at path how mode
    creat         85   -    open    path mode
    stat          4    -    look    path out:stat
    lstat         6    -    look    name out:stat
    newfstatat    262  79   look    at path out:stat flags
    statx         332  291  look    at path flags n out:256
    statfs        137  43   look    path out:120
    access        21   -    look    path n
    faccessat     269  48   look    at path n
    faccessat2    439  439  look    at path n flags
    readlink      89   -    look    name out:* n
    readlinkat    267  78   look    at name out:* n
    getxattr      191  8    look    path text out:* n
    lgetxattr     192  9    look    name text out:* n
    listxattr     194  11   look    path out:* n
    llistxattr    195  12   look    name out:* n
    truncate      76   45   resize  path n
    chmod         90   -    change  path n
    fchmod        91   52   change  fd n
    fchmodat      268  53   change  at path n
    fchmodat2     452  452  change  at path n flags
    chown         92   -    change  path n n
    fchown        93   55   change  fd n n
    lchown        94   -    change  name n n
    fchownat      260  54   change  at path n n flags
    utime         132  -    change  path in:16
    utimes        235  -    change  path in:32
    futimesat     261  -    change  at path in:32
    utimensat     280  88   change  at path in:32 flags
    setxattr      188  5    change  path text in:* n n
    lsetxattr     189  6    change  name text in:* n n
    fsetxattr     190  7    change  fd text in:* n n
    removexattr   197  14   change  path text
    lremovexattr  198  15   change  name text
    fremovexattr  199  16   change  fd text
    mkdir         83   -    make    name mode
    mkdirat       258  34   make    at name mode
    mknod         133  -    make    name mode n
    mknodat       259  33   make    at name mode n
    symlink       88   -    make    text name
    symlinkat     266  36   make    text at name
    unlink        87   -    remove  name
    rmdir         84   -    remove  name
    unlinkat      263  35   remove  at name n
    rename        82   -    rename  name name
    renameat      264  38   rename  at name at name
    renameat2     316  276  rename  at name at name n
    link          86   -    link    name name
    linkat        265  37   link    at name at name flags
    bind          49   200  bind    n address n
    connect       42   203  connect n address n
    execve        59   221  execute path
    execveat      322  281  execute at path n n flags
    getdents64    217  61   list    fd out:* n
    chdir         80   49   enter   path
    fchdir        81   50   enter   fd
    getcwd        79   17   locate  out:* n
    exit_group    231  94   exit    n
    inotify_init  253  -    absent
    inotify_init1 294  26   absent
    io_uring_setup 425 425  absent
    openat2       437  437  absent
    setxattrat    463  463  absent
    getxattrat    464  464  absent
    listxattrat   465  465  absent
    removexattrat 466  466  absent
    file_getattr  468  468  absent
    file_setattr  469  469  absent
"""
WRITING = ("open", "resize", "change", "make", "remove", "rename", "link", "bind")
"""The kinds of call that can change a file."""
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = -100, 256, 512, 1024, 4096


class Call(NamedTuple):
    name: str
    kind: str
    arguments: tuple[str, ...]


class Processor(NamedTuple):
    column: int
    audit_code: int
    seccomp: int
    stat_bytes: int


PROCESSORS = {"x86_64": Processor(0, 0xC000003E, 317, 144), "aarch64": Processor(1, 0xC00000B7, 277, 128)}


def calls_of(processor: Processor) -> dict[int, Call]:
    """By their numbers."""
    calls = {}
    for row in _TABLE.replace("out:stat", f"out:{processor.stat_bytes}").strip().splitlines():
        name, on_x86, on_arm, kind, *arguments = row.split()
        if (number := (on_x86, on_arm)[processor.column]) != "-":
            calls[int(number)] = Call(name, kind, tuple(arguments))
    return calls


PROCESSOR = PROCESSORS.get(os.uname().machine)
CALLS = calls_of(PROCESSOR) if PROCESSOR else {}
