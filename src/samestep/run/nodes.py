"""Spreads a job over nodes. torchrun takes its flags from PET_ variables, so the command stays as it is."""

import socket
from pathlib import Path

from samestep import probe
from samestep.run import gpus, quick_start
from samestep.run.job import Job

_ON_EACH_NODE = f'export {probe.NODE_VARIABLE}="$SLURM_NODEID"; exec "$@"'


def torchrun_settings(job: Job) -> dict[str, str]:
    """The ranks meet at the node that launches them, which is the first of a SLURM allocation."""
    assert job.topology
    with socket.socket() as unused:
        unused.bind(("" if job.is_spread else "127.0.0.1", 0))
        port = unused.getsockname()[1]
    return {
        "PET_NNODES": str(job.nodes),
        "PET_NPROC_PER_NODE": str(job.topology.processes),
        "PET_MASTER_ADDR": socket.gethostname() if job.is_spread else "127.0.0.1",
        "PET_MASTER_PORT": str(port),
    }


def command(job: Job, folder: Path) -> list[str]:
    """`folder` is the probe's. On a cluster, each node starts a guard of its own."""
    if job.nodes == 1:
        return job.argv
    if not job.on_cluster:
        return [*quick_start.command("loopback"), *job.argv]
    assert job.topology
    cpus = job.topology.processes * (job.threads or 1)
    sizes = [f"--nodes={job.nodes}", f"--ntasks={job.nodes}", f"--cpus-per-task={cpus}"]
    srun = ["srun", *sizes, "--kill-on-bad-exit=1", "--export=ALL"]
    guarded = [*quick_start.command("node_guard"), str(folder), *job.argv]
    return [*srun, "sh", "-c", f"{_own_gpus(job)}; {_ON_EACH_NODE}", "sh", *guarded]


def _own_gpus(job: Job) -> str:
    """Shell code that hides the GPUs that the job did not ask for. srun shows an exclusive job all."""
    if job.device != "cuda":
        return f"export {gpus.VARIABLE}="
    first = f'$(echo "${gpus.VARIABLE}" | cut -d, -f1-{gpus.wanted(job)})'
    return f'[ -z "${gpus.VARIABLE}" ] || {gpus.VARIABLE}={first}'
