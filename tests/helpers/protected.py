"""Launches shell code under protection, on one of the kinds of machine in machines.py."""

import json
import textwrap

from machines import on_machine

METHODS = {"root": "overlay", "user": "overlay", "docker": "redirection", "ubuntu": "redirection"}
_LAUNCH = """
import json, sys
from pathlib import Path
from samestep.run.job import Job
from samestep.run.launcher import launch
job = Job(["sh", "-c", sys.argv[1]], 1, step="process", timed=False, timeout=100, **json.loads(sys.argv[2]))
print(json.dumps(launch(job, Path.cwd(), Path("../job.log"))))
"""


def launch_on(kind, folder, code, small_disk=None, env=None, **settings):
    """The run, with what samestep said meanwhile."""
    command = ["python", "-c", _LAUNCH, textwrap.dedent(code), json.dumps(settings)]
    done = on_machine(kind, folder, command, small_disk, env=env or {})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"said": done.stderr}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(content))


def contents(folder):
    """The user's files, with their permissions and times."""
    paths = [path for name in ("project", "home", "tmp") for path in (folder / name).rglob("*")]
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in paths
        if path != folder / "home/.cache" and not path.is_relative_to(folder / "home/.cache/samestep")
    }
