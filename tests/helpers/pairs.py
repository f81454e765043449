"""Makes pairs of real processes. Standard library only, like the code that it drives."""

import time

from jobs import REPOSITORY

from samestep.run.job import Job
from samestep.run.locks import machine_lock
from samestep.run.pairing import Pairing

PACED = ["python", str(REPOSITORY / "tests/scripts/paced.py")]


def one_pair(folder, old, new, program=PACED, taken_for="", pairs=1, **settings):
    """The pairing and its last pair. `old` and `new` are the sides' arguments, and `taken_for` a device."""
    jobs = [Job([*program, *words.split()], 10, **{"timeout": 240, **settings}) for words in (old, new)]
    with machine_lock(exclusive=False) as lock:
        pairing = Pairing(jobs, folder, [folder / "old.log", folder / "new.log"], lock, steady=True, warmup=1)
        pairing.device = taken_for
        return pairing, [pairing.next_pair(time.monotonic() + 240, share=4) for _ in range(pairs)][-1]


def step_seconds(pair):
    return [pair.timed_seconds(side) / pair.timed_steps for side in (0, 1)]
