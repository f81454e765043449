"""Runs seeded sequences of file operations with and without protection: `sequences.py PROGRAM FIRST COUNT`.

PROGRAM is the compiled operations.c. It prints a JSON line for each sequence.
"""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

from samestep.run import protection
from samestep.run.job import Job
from samestep.run.launcher import launch

TREE = Path.cwd() / "tree"
FILES = ["a", "b", "d/a", "d/e/a", "d/e/f/g/h/i/j/a", "cache/a", "cache/d/b"]
LINKS = {"l": "d", "m": "d/a", "d/l": str(TREE / "cache"), "cache/m": "../missing"}
IN_SHELL = {
    "write": "echo {1} > {0}",
    "append": "echo {1} >> {0}",
    "create": "touch {0}",
    "patch": "sed -i s/^/{1}/ {0}",
    "truncate": "truncate -s 4 {0}",
    "chmod": "chmod u+x,o-r {0}",
    "mkdir": "mkdir -p {0}",
    "unlink": "rm -f {0}",
    "rmtree": "rm -rf {0}",
    "rename": "mv {0} {1}",
    "symlink": "ln -s {0} {1}",
    "link": "ln {0} {1}",
    "copy": "cp -pP {0} {1}",
    "read": "cat {0}",
    "list": "ls -AF {0}; echo {0}/*",
    "stat": "stat -c '%F %a' {0}",
    # In a process of its own, so that no later operation deletes the directory that it works in.
    "enter": "(cd -P {0} && /bin/pwd && ls -A && echo {1} >> entered && cat entered)",
}
EVERYTHING = "find . -printf '%p %y %m %l\\n' | sort; grep -r '' . 2>&1 | sort"


def plant(has_hard_link):
    shutil.rmtree(TREE, ignore_errors=True)
    for name in FILES:
        (TREE / name).parent.mkdir(parents=True, exist_ok=True)
        (TREE / name).write_text(f"real {name}\n")
    for name, target in LINKS.items():
        (TREE / name).symlink_to(target)
    if has_hard_link:
        os.link(TREE / "cache/d/b", TREE / "d/b")


def state():
    """All but the time of the last reading."""
    found = {}
    for path in (TREE, *TREE.rglob("*")):
        status = path.lstat()
        content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        found[path] = content, status[:7], status.st_mtime_ns, status.st_ctime_ns
    return found


def script(chance, program):
    used = [*FILES, *LINKS, "d", "d/e", "cache", "cache/d"]

    def path(is_new=False, may_be_absolute=True):
        name = chance.choice(used)
        if chance.random() < (0.6 if is_new else 0.15):
            folder = chance.choice([f"{name}/", f"{os.path.dirname(name) or '.'}/", "", "d/e/../", "l/"])
            used.append(name := folder + chance.choice("abcn"))
        return f"{TREE}/{name}" if may_be_absolute and chance.random() < 0.2 else name

    def operation(language):
        what = chance.choice([*IN_SHELL, "read", "list", "write"])
        first = path(is_new=what in ("write", "create", "mkdir"))
        has_two = what in ("rename", "symlink", "link", "copy")
        return what, first, path(is_new=True) if has_two else f"{language}{chance.randrange(1000)}"

    lines = []
    for language in chance.choices(["python", "c", "shell"], k=8):
        steps = [operation(language) for _ in range(chance.randint(1, 6))]
        if language == "shell":
            lines += [
                f"{IN_SHELL[what].format(*paths)}; echo $? '<- shell {what}' {paths[0]}"
                for what, *paths in steps
            ]
            continue
        # As in the shell, only reading follows a change of directory.
        steps = [each for each in steps if each[0] != "enter"] + [
            each for each in steps if each[0] == "enter"
        ]
        steps += [("list", ".", "-"), ("read", "a", "-")]
        command = (
            program if language == "c" else f"{sys.executable} -S {Path(__file__).with_name('operations.py')}"
        )
        lines.append(" ".join([command, *(word for step in steps for word in step)]))
    return "\n".join([*lines, EVERYTHING])


def main(program, first, count):
    for seed in range(first, first + count):
        plant(has_hard_link=seed % 4 == 3)
        before, command = state(), ["sh", "-c", script(random.Random(seed), program)]
        protection._overlay_fell_short.clear()
        run = launch(Job(command, 1, step="process", timed=False), TREE, log := Path("log").absolute())
        is_unchanged = state() == before
        plain = subprocess.run(command, cwd=TREE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        fields = {"seed": seed, "is_unchanged": is_unchanged, "has_effect": state() != before}
        fields |= {"refusal": run["cause"] if run["status"] == "refused" else "", "script": command[2]}
        fields |= {"seen": log.read_text(), "expected": plain.stdout}
        print(json.dumps(fields | {"fell_short": protection._overlay_fell_short.is_set()}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
