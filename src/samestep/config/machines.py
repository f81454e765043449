"""What this machine, or the cluster, can give a job."""

import functools
import os
import re
import subprocess
from dataclasses import dataclass

from samestep.common.errors import UserError
from samestep.run import gpus
from samestep.run.environment import has_cuda
from samestep.run.job import Job


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


class Machines:
    def __init__(self, is_cluster: bool = False) -> None:
        self.is_cluster = is_cluster

    def has_cuda(self, python: str, visible_devices: str | None) -> bool:
        if self.is_cluster:
            return any(node.gpus for node in self._nodes)
        return has_cuda(python, visible_devices)

    def lack(self, job: Job, loopback: bool) -> str:
        """Why the job's topology or GPUs are not available. Empty if they are."""
        on_gpus = job.device == "cuda"
        if not (job.topology or (on_gpus and job.gpus)):
            return ""
        processes = job.topology.processes if job.topology else 1
        unit, each = ("GPU", job.gpus or 1) if on_gpus else ("CPU", processes * (job.threads or 1))
        if self.is_cluster:
            able = sum((node.gpus if on_gpus else node.cpus) >= each for node in self._nodes)
            wanted = f"{_count(job.nodes, 'node')} with {_count(each, unit)}"
            return "" if able >= job.nodes else f"it needs {wanted}, and the cluster has {able}"
        if job.nodes > 1 and not loopback:
            return f"it needs {job.nodes} nodes, and this is one machine. Use a cluster, or `loopback: true`"
        here, needed = _gpu_count(job) if on_gpus else len(os.sched_getaffinity(0)), each * job.nodes
        return "" if here >= needed else f"it needs {_count(needed, unit)}, and this machine has {here}"

    @functools.cached_property
    def _nodes(self) -> list[Node]:
        try:
            command = ["sinfo", "--Node", "--noheader", "--format=%N|%c|%G"]
            listing = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
        except (OSError, subprocess.SubprocessError) as error:
            cause = str(getattr(error, "stderr", None) or error).strip()
            raise UserError(f"--executor slurm: `sinfo` cannot list the nodes: {cause}") from None
        return parse_nodes(listing)


def parse_nodes(listing: str) -> list[Node]:
    """A node is listed once for each of its partitions. Its GPUs read like gpu:a100:4(S:0-1)."""
    nodes = {}
    for name, cpus, resources in (line.split("|") for line in listing.splitlines() if line.count("|") == 2):
        counts = re.findall(r"(?:^|,)gpu(?::[^:,]+)*:(\d+)(?=,|$)", re.sub(r"\(.*?\)", "", resources.strip()))
        nodes[name] = Node(int(cpus), sum(map(int, counts)))
    return list(nodes.values())


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}s" if number > 1 else f"{number} {noun}"


def _gpu_count(job: Job) -> int:
    # ROCm's GPUs cannot be counted without torch, so a machine with ROCm is assumed to have enough.
    return len(gpus.visible(job)) or (1024 if os.path.exists("/dev/kfd") else 0)
