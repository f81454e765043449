"""A busy neighbour: for each core, a process that streams through memory in bursts of 1 to 6 s."""

import contextlib
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def neighbour(busy: bool = True) -> Iterator[None]:
    hogs = [subprocess.Popen([sys.executable, __file__]) for _ in os.sched_getaffinity(0) if busy]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def hog() -> None:
    parent, numbers = os.getppid(), np.ones(30_000_000)
    while os.getppid() == parent:
        end = time.monotonic() + random.uniform(1, 6)
        while time.monotonic() < end:
            numbers *= 1.0000001
        time.sleep(random.uniform(1, 6))


if __name__ == "__main__":
    hog()
