"""What being timed does to a step: the probe's cost, and the shift from taking turns."""

import math
import statistics
import sys
import tempfile
from pathlib import Path

import methods

from samestep.probe.cores import on_core
from samestep.run.job import Job
from samestep.run.locks import machine_lock
from samestep.run.pairing import Pairing
from samestep.run.timed_process import start_timed, wait_for

# It takes the probe's hooks out and puts them back, every 20 steps.
EMPTY_STEPS = """
import time, torch
from torch.optim import optimizer as hooks
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
tables = [hooks._global_optimizer_pre_hooks, hooks._global_optimizer_post_hooks]
kept, seconds = [dict(table) for table in tables], [0.0, 0.0]
assert all(kept)
optimizer.step()
for block in range(2000):
    for table, hooked in zip(tables, kept):
        table.clear()
        table.update(hooked if block % 2 else {})
    began = time.perf_counter()
    for _ in range(20):
        optimizer.step()
    seconds[block % 2] += time.perf_counter() - began
print(*(each / 20000 for each in seconds))
"""


def probe_cost(scratch: Path, lock: int) -> None:
    job, log = Job([sys.executable, "-c", EMPTY_STEPS], 10), scratch / "empty.log"
    with start_timed(0, job, scratch, log, lock, beside=True) as process:
        wait_for([process])
        process.order(10**6)
        wait_for([process])
    bare, probed = (float(word) * 1e6 for word in log.read_text().split()[-2:])
    print(f"An empty step: {bare:.1f} µs, and {probed:.1f} µs with the probe ({probed - bare:+.1f} µs).")


def shift(scratch: Path, lock: int, rounds: int = 150, steps: int = 8) -> None:
    """One process runs so many steps without a break, then as many in turns with another, and so on."""
    job, shifts = Job(methods.WORK, 10, env=methods.ENV), []
    pairing = Pairing([job, job], scratch, [], lock, steady=True, warmup=1)
    with (
        start_timed(0, job, scratch, scratch / "a.log", lock, beside=True) as process,
        start_timed(1, job, scratch, scratch / "b.log", lock, beside=True) as other,
        on_core(pairing._core),
    ):
        wait_for([process, other])
        for _ in range(rounds):
            # The first step of the long turn follows a break too, and is left out.
            pairing._turn(process, 1 + steps)
            unbroken = sum(process.series.turns[-1][1:])
            for _ in range(steps):
                for side in pairing._shuffled():
                    pairing._turn([process, other][side], 1)
            shifts.append(math.log(sum(map(sum, process.series.turns[-steps:])) / unbroken))
    mean, error = statistics.fmean(shifts), statistics.stdev(shifts) / math.sqrt(rounds)
    print(f"Turns of one step of {unbroken / steps * 1e3:.0f} ms shift it by {mean:+.1%} ± {2 * error:.1%}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, machine_lock(exclusive=True) as held:
        probe_cost(Path(folder), held)
        shift(Path(folder), held)
