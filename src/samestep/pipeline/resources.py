"""What each rule's job asks of this machine, or of the cluster."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

from samestep.pipeline.rules import Rules
from samestep.run import gpus
from samestep.run.job import Job

WHOLE_MACHINE = 100

Requests = dict[str, Callable[[Any], Any]]
_SLURM_KEYS = ("slurm_extra", "nodes", "tasks", "mpi", "cpus_per_task", "gres", "tasks_per_gpu")


class Resources:
    def __init__(self, rules: Rules, on_cluster: bool) -> None:
        self._rules, self._on_cluster = rules, on_cluster

    def of_run(self) -> Requests:
        def wants(wildcards: Any) -> tuple[list[Job], bool]:
            job = self._rules.run(f"{wildcards.case}/{wildcards.side}").job
            return [job], job.timed

        return self._requests(wants)

    def of_seed(self) -> Requests:
        return self._requests(lambda each: ([self._rules.case(each).seeded(each.side)], False))

    def of_case(self, timed: bool) -> Requests:
        """For a step that may run any of the case's sides."""
        case = self._rules.case
        return self._requests(lambda each: ([side.job for side in case(each).sides if side.is_run], timed))

    def _requests(self, wants: Callable[[Any], tuple[list[Job], bool]]) -> Requests:
        def ask(key: str, wildcards: Any) -> Any:
            return slurm_resources(*wants(wildcards)).get(key)

        if self._on_cluster:
            return {key: functools.partial(ask, key) for key in _SLURM_KEYS}
        return {"machine": lambda wildcards: machine_share(*wants(wildcards))}


def machine_share(jobs: list[Job], timed: bool) -> int:
    """`--cores` is not capped to the machine, so jobs ask for their share of the real one."""
    shares = [_cpus(job) * job.nodes / len(os.sched_getaffinity(0)) for job in jobs]
    for job in (job for job in jobs if job.device == "cuda"):
        cards = len(gpus.visible(job))
        shares.append(job.gpus * job.nodes / cards if job.gpus and cards else 1)
    return WHOLE_MACHINE if timed else max(1, math.floor(WHOLE_MACHINE * min(1, max(shares, default=0))))


def slurm_resources(jobs: list[Job], timed: bool) -> dict[str, Any]:
    asked: dict[str, Any] = {"cpus_per_task": max(map(_cpus, jobs), default=1)}
    if timed:
        asked["slurm_extra"] = "--exclusive"
    if cards := max((job.gpus or 1 for job in jobs if job.device == "cuda"), default=0):
        # One task for all of a node's GPUs: torchrun starts the ranks.
        asked |= {"gres": f"gpu:{cards}", "tasks_per_gpu": 0}
    if (nodes := max((job.nodes for job in jobs), default=1)) > 1:
        # With `mpi`, the plugin runs the step once, and leaves srun to it.
        asked |= {"nodes": nodes, "tasks": nodes, "mpi": "srun"}
    return asked


def _cpus(job: Job) -> int:
    """A command that starts its own ranks has one for each GPU."""
    ranks = job.topology.processes if job.topology else job.gpus if job.device == "cuda" else 1
    return (job.threads or 1) * (ranks or 1)
