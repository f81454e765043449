"""Turns a command line, as typed for a shell, into a job."""

import dataclasses
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from samestep.common.errors import UserError
from samestep.config import programs, template
from samestep.run import preamble
from samestep.run.job import Job


def job_for(side: str, command: str, root: Path, **settings: Any) -> Job:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UserError(f"The {side} cannot be split into words: {str(error).lower()}.") from None
    env = {}
    if template.shell_syntax(command) or re.search(r"(^|[\s=])~|[*$\n]", command):
        words = [shutil.which("bash") or "sh", "-c", command]
    while words and (assignment := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
        env[assignment[1]] = assignment[2]
        words = words[1:]
    python = _python(env.get("PATH"), root)
    job = Job(words, python=python, env=env, timed=False, **settings)
    if problem := programs.problem(job, root):
        raise UserError(f"The {side} {problem[1]}")
    return job


def sharing_imports(job: Job, root: Path) -> Job:
    """Its starts share their imports, if those come before all else that the script does."""
    if "PYTHONPATH" in job.env:  # What torch finds there may be the change.
        return job
    return dataclasses.replace(
        job, share_import=job.share_import or preamble.imports_torch(preamble.of_job(job, root))
    )


def _python(path: str | None, root: Path) -> str | None:
    """The Python that the user's shell would run. None, for our own, if it is ours or has no torch."""
    if not (found := shutil.which("python", path=path) or shutil.which("python3", path=path)):
        return None
    is_ours = Path(found).parent == Path(sys.executable).parent and os.path.samefile(found, sys.executable)
    return None if is_ours or programs.lacks_module(found, "torch", root, os.getenv("PYTHONPATH")) else found
