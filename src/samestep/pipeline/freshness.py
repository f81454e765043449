"""Decides which runs must be made again.

Snakemake's own triggers cannot: they miss imported modules and upgraded packages, forget parameters when
.snakemake/ is deleted, and rerun on a mere change of modification time. So each run carries its own proof.
"""

import dataclasses
import functools
import json
from pathlib import Path

from samestep import probe, run
from samestep.common.files import digest, file_digest
from samestep.records.extract import diagnose
from samestep.run.dependencies import Changes, declared_inputs
from samestep.run.environment import influential_variables, interpreter
from samestep.run.fingerprint import gpu_inventory, hardware
from samestep.run.job import Job

RUN_FORMAT_VERSION = 1


def conditions(job: Job, root: Path) -> dict[str, str]:
    """Digests of all that is known to shape a run before it starts, by what to call a change of it."""
    settings = {**dataclasses.asdict(job), "timeout": None}
    inputs = [path.removeprefix(str(root)) for path in declared_inputs(job.inputs, root / job.cwd)]
    python = Path(interpreter(job.python, root))
    return {
        "its command or settings": digest(settings),
        "its inputs": digest(inputs),
        "its interpreter": digest(str(python).removeprefix(str(root)), _interpreter_digest(python)),
        "the environment": digest(_environment(job)),
        # On a cluster it is not known before the run which node it gets.
        "the machine": "a cluster" if job.on_cluster else _machine_digest(job.device),
        "samestep": _recorder_digest(),
    }


def why_outdated(
    file: Path,
    job: Job,
    root: Path,
    changes: Changes,
    origin: str = "",
    may_run_out: bool = False,
    needs_quiet: bool = False,
) -> str | None:
    """`origin` names what the run follows from. With `may_run_out`, a lack of memory is a result."""
    try:
        stored = json.loads(file.read_bytes())
        for subject, state in conditions(job, root).items():
            if stored["conditions"].get(subject) != state:
                return f"{subject} changed"
        if stored["seal"] != seal(stored):
            return "its result is damaged"
        if stored["origin"] != origin:
            return "the run before it changed"
        if diagnose(stored, job.steps)[0] not in ("ok", *("out_of_memory", "skipped") * may_run_out):
            return "it failed last time"
        if needs_quiet and any(
            sample["neighbours"] for run in (stored, *stored["repeats"]) for sample in run["samples"]
        ):
            return "it was disturbed last time"
        return changes.first(stored["dependencies"])
    except FileNotFoundError:
        return "it has no result yet"
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return "its result is damaged"


def _environment(job: Job) -> dict[str, str]:
    """SLURM names each job's GPUs itself."""
    given = ("CUDA_VISIBLE_DEVICES",) * job.on_cluster
    return {name: value for name, value in influential_variables().items() if name not in given}


def seal(stored: dict[str, object]) -> str:
    return digest({name: value for name, value in stored.items() if name != "seal"})


@functools.cache
def _interpreter_digest(python: Path) -> str:
    return file_digest(python)


@functools.cache
def _machine_digest(device: str) -> str:
    # A virtual machine's memory size drifts between boots.
    return digest({**hardware(), "memory_bytes": None}, gpu_inventory() if device == "cuda" else None)


@functools.cache
def _recorder_digest() -> str:
    folders = [Path(package.__file__ or "").parent for package in (probe, run)]
    return digest([file_digest(file) for folder in folders for file in sorted(folder.rglob("*.py"))])
