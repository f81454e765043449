"""Checks that what a job names exists, so that a typo is found before any training."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from samestep.common.errors import did_you_mean
from samestep.config.template import SHELLS, TemplateError, inline_script
from samestep.run.dependencies import declared_inputs
from samestep.run.environment import SHIMS, interpreter
from samestep.run.job import Job

# Finds a module without importing its packages, which may import torch.
_FIND_MODULE = """
import importlib.machinery, importlib.util, sys
top, *rest = sys.argv[1].split(".")
spec = importlib.util.find_spec(top)
for part in rest:
    folders = list(spec and spec.submodule_search_locations or [])
    spec = importlib.machinery.PathFinder.find_spec(part, folders)
sys.exit(0 if spec else 7)
"""


def find_interpreter(python: str, root: Path) -> str:
    """A path as it was given, or the path of a bare name such as python3.12."""
    path = os.path.expanduser(python) if os.sep in python else shutil.which(python)
    if path is None or not shutil.which(root / path):
        raise TemplateError(f"names the interpreter {python}, which is not an executable file.")
    return path


def problem(job: Job, root: Path) -> tuple[str, str] | None:
    """The config key at fault, and the complaint."""
    if not job.argv:
        return "command", "is empty."
    if job.revision:  # Its files are not checked out until it runs.
        return None
    cwd = root / job.cwd
    if not os.path.isdir(cwd):
        return "cwd", f"names the folder {job.cwd}, which does not exist."
    for pattern in job.inputs:
        if not declared_inputs([pattern], cwd):
            return "inputs", f"has the pattern {pattern}, which matches no file."
    complaint = _command_problem(job, cwd, interpreter(job.python, root))
    return ("command", complaint) if complaint else None


def _command_problem(job: Job, cwd: Path, python: str) -> str | None:
    program, *arguments = job.argv
    if os.sep in program:
        if not os.path.isfile(cwd / program):
            return _missing(program, job, cwd)
        if not shutil.which(cwd / program):
            return f"runs {program}, which is not executable. Run chmod +x on it, or name its interpreter."
    elif program not in SHIMS:
        search = os.pathsep.join([os.path.dirname(python), job.env.get("PATH", os.environ.get("PATH", ""))])
        if not shutil.which(program, path=search):
            here = f" For the file of that name, write ./{program} or name its interpreter."
            return f"runs {program}, which is not on PATH." + (here if os.path.exists(cwd / program) else "")
    kind, target = _target(os.path.basename(program), arguments)
    if kind == "script" and not os.path.exists(cwd / target):
        return _missing(target, job, cwd)
    if kind == "module" and program in SHIMS and lacks_module(python, target, cwd, job.env.get("PYTHONPATH")):
        return f"runs the module {target}, which its interpreter cannot find from {job.cwd}/."
    return None


def _target(program: str, arguments: list[str]) -> tuple[str, str]:
    """("script", path) or ("module", name), where the command line leaves no doubt."""
    runs_shell_script = program in SHELLS and not inline_script([program, *arguments])
    if re.fullmatch(r"python[\d.]*", program) or runs_shell_script:
        words = iter(arguments)
        for word in words:
            if word == "-c":
                break
            if word == "-m" and program not in SHELLS:
                return "module", next(words, "")
            if word in ("-W", "-X") or (program in SHELLS and re.fullmatch(r"[-+][a-z]*[oO]", word)):
                next(words, None)
            elif not word.startswith(("-", "+")):
                return "script", word
    elif program in ("torchrun", "accelerate", "deepspeed") and not {"-m", "--module"} & set(arguments):
        scripts = [word for word in arguments if word.endswith(".py") and not word.startswith("-")]
        if scripts:
            return "script", scripts[0]
    return "", ""


def _missing(script: str, job: Job, cwd: Path) -> str:
    folder = Path(script).parent
    names = os.listdir(cwd / folder) if os.path.isdir(cwd / folder) else []
    where = "" if job.cwd == "." else f" in {job.cwd}"
    hint = did_you_mean(script, (str(folder / name) for name in names))
    return f"runs {script}, which does not exist{where}.{hint}"


@functools.cache
def lacks_module(python: str, module: str, cwd: Path, python_path: str | None) -> bool:
    env = {**os.environ, **({"PYTHONPATH": python_path} if python_path else {})}
    done = subprocess.run([python, "-c", _FIND_MODULE, module], cwd=cwd, env=env, capture_output=True)
    return done.returncode == 7
