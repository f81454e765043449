"""Does what a page of the manual says, as a reader would."""

import os
import re
import subprocess

from jobs import REPOSITORY
from projects import tool

DOCS = REPOSITORY / "docs"


def blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text())


def exchanges(block):
    """Each command of a console block, with the lines of output that the page shows for it."""
    return [(lines[0], lines[1:]) for part in re.split(r"(?m)^\$ ", block) if (lines := part.splitlines())]


def shell_in(folder):
    """A function that runs a command line there, checks its exit code, and returns its output."""
    env = os.environ | {"PATH": os.pathsep.join([tool(""), os.environ["PATH"]])}

    def run(command, code=0):
        line = ["bash", "-ec", f"exec 2>&1\n{command}"]
        done = subprocess.run(line, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == code, f"{command}\n{done.stdout}"
        return done.stdout

    return run


def follow(name, folder, run=None):
    """Runs a task's page in a folder that holds the manual's train.py.

    A block that starts with `# NAME` is a file. Each line of output that a console block shows must appear,
    with anything in place of `…`. A command exits 1 if the page shows FAIL, and otherwise 0.
    """
    run = run or shell_in(folder)
    for kind, block in [blocks(DOCS / "check.md")[0], *blocks(DOCS / name)]:
        if kind == "sh":
            run(block)
        elif kind == "console":
            for command, lines in exchanges(block):
                output = run(command, code=int(any(line.startswith("FAIL") for line in lines)))
                for line in lines:
                    pattern = ".*".join(map(re.escape, line.split("…")))
                    assert re.search(f"(?m)^{pattern}$", output), f"{command}\n{line}\n{output}"
        else:
            (folder / re.match(r"# (\S+)\n", block)[1]).write_text(block)
