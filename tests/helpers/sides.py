"""Gives one side its turns. Standard library only, like the code that it drives."""

import contextlib

from jobs import REPOSITORY

from samestep.run.job import Job
from samestep.run.locks import machine_lock
from samestep.run.timed_process import start_timed, wait_for

GRAPHED = ["python", str(REPOSITORY / "tests/scripts/graphed.py")]


@contextlib.contextmanager
def taking_turns(folder, argv, **settings):
    """One side, frozen after its first step."""
    job = Job(argv, 10, timeout=240, share_import=True, **settings)
    with (
        machine_lock(exclusive=False) as lock,
        start_timed(0, job, folder, folder / "job.log", lock, beside=True) as side,
    ):
        wait_for([side])
        yield side


def take_turn(side, steps):
    """The number of steps in each of its turns so far."""
    side.order(steps)
    wait_for([side])
    return [len(turn) for turn in side.series.turns]
