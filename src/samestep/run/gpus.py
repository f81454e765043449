"""Which GPUs a job may use, and which it gets."""

import contextlib
import dataclasses
import functools
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from samestep.common.errors import UserError
from samestep.run import locks, nvml
from samestep.run.job import Job

VARIABLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Card:
    name: str
    """What to call it in CUDA_VISIBLE_DEVICES."""
    uuid: str


def visible(job: Job) -> list[Card]:
    """The NVIDIA GPUs that the job can see. Those of other makers are not listed."""
    own = tuple((name, job.env[name]) for name in (VARIABLE, "CUDA_DEVICE_ORDER") if name in job.env)
    return [] if job.device == "cpu" else _listed(own)


@functools.cache
def _listed(variables: tuple[tuple[str, str], ...]) -> list[Card]:
    env = os.environ | dict(variables)
    setting = env.get(VARIABLE)
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("list_gpus.py"))]
    uuids = subprocess.run(command, env=env, capture_output=True, text=True).stdout.split()
    names = [name.strip() for name in setting.split(",")] if setting else map(str, range(len(uuids)))
    return list(map(Card, names, uuids))


def wanted(job: Job) -> int | None:
    """How many GPUs the job gets on each node. None is all that are visible."""
    return job.gpus or (1 if job.on_cluster and job.device == "cuda" else None)


def ranked(jobs: Sequence[Job]) -> list[list[Card]]:
    """The GPUs that each job may take, those that nobody uses first. The order is the same for all."""
    is_busy = functools.cache(lambda card: bool(nvml.Device(card.uuid).processes()))
    # SLURM gives an exclusive job all of a node's GPUs, however few it asked for.
    return [
        sorted(visible(job), key=is_busy)[: wanted(job) if job.on_cluster else None]
        if wanted(job)
        else visible(job)
        for job in jobs
    ]


def given(job: Job, cards: list[Card]) -> Job:
    if not cards or not wanted(job):
        return job
    return dataclasses.replace(job, visible_devices=",".join(card.name for card in cards))


@contextlib.contextmanager
def claimed(job: Job, on_wait: Callable[[str], None]) -> Iterator[list[Card]]:
    """Waits for free GPUs for the job, and keeps samestep's other jobs off them until exit."""
    if job.device != "cuda" or (job.on_cluster and job.nodes > 1):
        yield []
        return
    count = (wanted(job) or 0) * job.nodes or len(visible(job))
    if 0 < len(visible(job)) < count:
        raise UserError(f"The job needs {count} GPUs, and {len(visible(job))} are visible where it runs.")
    for attempt in itertools.count():
        with contextlib.ExitStack() as held:
            cards, taken = list[Card](), list[int]()
            for card in (each for each in ranked([job])[0] if len(cards) < count):
                descriptor, is_ours = held.enter_context(locks.part_lock(card.uuid))
                if is_ours:
                    cards.append(card)
                else:
                    taken.append(descriptor)
            if len(cards) == count or not visible(job):
                yield cards
                return
            if attempt == 0:
                # A timed job would hold the whole machine.
                on_wait(f"waiting for the GPU of an untimed job, {locks.holders_of(*taken)}")
        # It waits with no GPU locked, so that two jobs cannot each wait for the other's.
        time.sleep(0.2)
