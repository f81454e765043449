"""Says from their content whether a step's result is out of date.

Snakemake cannot see this by itself: it misses imported modules and upgraded packages, and forgets `params`
when .snakemake/ is deleted.
"""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

from samestep import probe, protection, run
from samestep.common.files import digest, file_digest, unsealed
from samestep.run.dependencies import Changes, declared_inputs
from samestep.run.environment import influential_variables, interpreter
from samestep.run.fingerprint import hardware, query_gpus
from samestep.run.job import Job

_interpreter_digest = functools.cache(file_digest)


def why_outdated(file: Path, changes: Changes, now: Mapping[str, str] | None = None) -> str | None:
    """`now` are the conditions that a run would be made under today."""
    try:
        stored = unsealed(file.read_bytes())
    except OSError:
        return "it has no result yet"
    if stored is None:
        return "its result is damaged"
    for subject, state in stored.get("conditions", {}).items():
        if (now or {}).get(subject) != state:
            return f"{subject} changed"
    return stored.get("retry") or changes.first(stored.get("dependencies", []))


def conditions(job: Job, root: Path) -> dict[str, str]:
    """A digest of each thing that shapes a run and is known before it starts, by its name in a message."""
    settings = {**dataclasses.asdict(job), "timeout": None}
    inputs = [path.removeprefix(str(root)) for path in declared_inputs(job.inputs, root / job.cwd)]
    python = Path(interpreter(job.python, root))
    # SLURM names each job's GPUs itself.
    variables = influential_variables() | ({"CUDA_VISIBLE_DEVICES": ""} if job.on_cluster else {})
    return {
        "its command or settings": digest(settings),
        "its inputs": digest(inputs),
        "its interpreter": digest(str(python.parent).removeprefix(str(root)), _interpreter_digest(python)),
        "the environment": digest(variables),
        # On a cluster it is not known before the run which node it gets.
        "the machine": "a cluster" if job.on_cluster else _machine_digest(job.device),
        "samestep": _recorder_digest(),
    }


@functools.cache
def _machine_digest(device: str) -> str:
    gpus = query_gpus("name,driver_version") if device == "cuda" else None
    # A virtual machine's memory size drifts between boots.
    return digest({**hardware(), "memory_bytes": None}, gpus)


@functools.cache
def _recorder_digest() -> str:
    folders = [Path(package.__file__ or "").parent for package in (probe, protection, run)]
    return digest([file_digest(file) for folder in folders for file in sorted(folder.rglob("*.py"))])
