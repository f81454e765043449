"""Makes one fresh pair of processes after another, in the best way that the two commands allow."""

import contextlib
import dataclasses
import math
import os
import random
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NoReturn

from samestep.probe.cores import on_core
from samestep.run import gpus, memory, pacing, timed_jobs
from samestep.run.execution import StartAgainError
from samestep.run.job import Job, StepKind
from samestep.run.pair import Pair
from samestep.run.telemetry import Sampler
from samestep.run.timed_process import SideError, TimedProcess, start_timed, wait_for


class Pairing:
    def __init__(
        self, jobs: Sequence[Job], root: Path, logs: Sequence[Path], lock: int, steady: bool, warmup: int
    ) -> None:
        """`jobs` are the reference's and the candidate's, and `lock` is the machine's.

        `steady` allows the steady allocator. `warmup` is the fewest steps to leave out.
        """
        self._root, self._logs, self._lock, self._least_warmup = root, logs, lock, warmup
        self.steady_allocator = steady and not any(map(timed_jobs.chooses_allocator, jobs))
        # The machine is theirs alone, and they take turns on the same GPUs.
        chosen = [cards[: job.gpus] for job, cards in zip(jobs, gpus.ranked(jobs), strict=True)]
        self._cards = {card.uuid: card for cards in chosen for card in cards}
        self._jobs = [
            timed_jobs.as_timed(job, self.steady_allocator) for job in map(gpus.given, jobs, chosen)
        ]
        self._as_forks = timed_jobs.as_forks(self._jobs, root)
        self.forks = timed_jobs.can_fork(self._as_forks)
        """Whether the sides start as forks of a process that has imported their libraries."""
        self.step: StepKind | Literal["auto"] = jobs[0].step
        self.obstacle = ""
        """Why the sides cannot take turns."""
        self.device = ""
        self.ended_early: set[int] = set()
        self.on_turn: Callable[[], None] = lambda: None
        self._pairs: list[Pair] = []
        self._warmups: list[int] = []
        self._overhead = 0.0
        """The seconds of the last pair that went to no timed step."""
        self._random = random.Random()
        self._core = self._random.randrange(os.cpu_count() or 1)

    @property
    def method(self) -> Literal["turns", "processes"]:
        return "processes" if self.obstacle or self.step == "process" else "turns"

    def next_pair(self, deadline: float, share: float) -> Pair:
        """Makes a pair. It is cut short at `deadline`, and aims to take no more than `share` seconds."""
        self._deadline, self._share = deadline, share
        self._core += 1
        while True:
            self._began, self._sampler = time.monotonic(), Sampler([*self._cards.values()])
            try:
                with contextlib.ExitStack() as self._alive:
                    pair = self._in_turns() if self.method == "turns" else self._one_after_the_other()
            except (_RestartPair, StartAgainError):
                continue
            except SideError as error:
                # A script may fail only because its libraries were imported before it.
                if not self.forks or self._warmups or error.status in ("timeout", "refused"):
                    raise
                self.forks = False
                continue
            timed = sum(pair.timed_seconds(side) for side in (0, 1))
            self._overhead = time.monotonic() - self._began - timed if self._pairs else 0.0
            self._warmups.append(pair.steps(0, pair.find_warmup(1)))
            self._pairs.append(pair)
            pair.neighbours = max((sample.neighbours or 0 for sample in self._sampler.samples()), default=0)
            return pair

    def _in_turns(self) -> Pair:
        if self._warmups and self.device == "cpu":
            processes = self._start(self._shuffled())
        elif self._warmups:
            # One after the other, so that neither disturbs the timings of the other's autotuner.
            processes = [self._start([side])[0] for side in self._shuffled()]
        else:
            # One after the other, because the first pair's warm-up times are reported.
            processes = self._start([0])
            self._check_room(processes[0])
            try:
                processes += self._start([1])
            except SideError as error:
                if self.forks or error.status == "refused":
                    raise
                self._give_up_turns(f"the candidate does not run beside the reference ({error.cause})")
        processes.sort(key=lambda process: process.side)
        try:
            # Only now, because the processes would inherit it.
            with on_core(self._core if self.device == "cpu" else None):
                pair = self._take_turns(processes, lambda: [processes[side] for side in self._shuffled()])
        except SideError as error:
            if error.status == "out_of_memory" and not self._warmups:
                self._give_up_turns("the sides do not fit in memory together")
            raise
        for process in processes:
            process.begin_to_end()
        return pair

    def _one_after_the_other(self) -> Pair:
        first, second = [0, 1] if self.step == "auto" else self._shuffled()
        [leader] = self._start([first])
        if self.step != "process":
            self._take_turns([leader], lambda: [leader])
        self._alive.close()
        [follower] = self._start([second])
        for turn in leader.series.turns[1:]:
            self._turn(follower, len(turn))
        pair = Pair([process.series for process in sorted((leader, follower), key=lambda each: each.side)])
        cold = int(not self._warmups)  # A command's first run fills the caches.
        pair.warmup = cold if self.step == "process" else self._warmup(pair, leader, follower)
        return pair

    def _start(self, sides: Iterable[int]) -> list[TimedProcess]:
        # Both sides share the import or neither does, and neither if the import is being timed.
        self.forks = self.forks and self.step != "process" and timed_jobs.can_fork(self._as_forks)
        processes = []
        for side in sides:
            job = self._as_forks[side] if self.forks else self._jobs[side]
            # The remedies fix the hash seed, whose luck must vary. A shared import has only one anyway.
            remedies = self.forks and job.remedies
            job = dataclasses.replace(job, step=self.step, share_import=self.forks, remedies=remedies)
            timed = start_timed(side, job, self._root, self._logs[side], self._lock, self.method == "turns")
            processes.append(self._alive.enter_context(timed))
        wait_for(processes, self._sample if self.step == "process" and self._cards else None)
        if self.step == "auto":
            self.step = processes[0].suggestion or ("optimizer" if processes[0].series.turns else "process")
            if self.step != "optimizer":
                raise _RestartPair
        for process in processes:
            if not process.series.turns:
                raise process.fail("empty", f"it ended without a step of the kind `{self.step}`")
            if self.forks and timed_jobs.has_another_torch(process.about["folders"]):
                self.forks = False
                raise _RestartPair
            if process.about and self.device in ("", "cpu"):
                self.device = process.about["software"]["device"]
        return processes

    def _take_turns(self, processes: list[TimedProcess], in_order: Callable[[], list[TimedProcess]]) -> Pair:
        pair = Pair([process.series for process in processes], 1)
        startup = sum(side.startup_seconds + sum(side.turns[0]) for side in pair.sides)
        # The first pair's would hold the shared import.
        startup = self._overhead or min(startup, time.monotonic() - self._began)
        seconds = pacing.pair_seconds(self._pairs, startup, self._share)
        fewest = max(self._jobs[0].steps, pacing.steps_to_rare_cost(self._pairs))
        single = 0 if self.device == "cpu" else pacing.DEVICE_WARMUP_STEPS
        while not any(process.ended for process in processes) and time.monotonic() < self._deadline:
            wanted, unit = pacing.pair_steps(seconds, pair, fewest)
            left = max(wanted - pair.timed_steps, unit - pair.timed_steps % unit)
            size = pacing.turn_steps(pair, left, _cycle(processes), self._queue_steps())
            for process in in_order():
                self._turn(process, size)
            pair.warmup = self._warmup(pair, *processes)
            # Warm-up is only found in a pair's first half, so the pair runs on until a long one has ended.
            looking = not self._warmups and pair.steps() < pacing.FIRST_PAIR_STEPS
            looking = looking or 2 * pair.find_warmup(1) - single >= pair.rounds
            is_enough = pair.timed_steps >= wanted and pair.timed_steps % unit == 0
            if is_enough and not (looking and time.monotonic() < self._began + 2 * self._share):
                break
        return pair

    def _turn(self, process: TimedProcess, steps: int) -> None:
        if not process.ended:
            process.order(steps, self._core)
            wait_for([process])
            if self._cards and self.device != "cpu":
                self._sample()
            self.on_turn()
        if process.ended:
            self.ended_early.add(process.side)

    def _sample(self) -> None:
        self._sampler.sample(os.getpid())

    def _queue_steps(self) -> int:
        if self.device == "cpu":
            return 0
        is_short = self.ended_early and any(not pair.timed_steps for pair in self._pairs)
        return pacing.FEWEST_IN_SHORT_SCRIPT if is_short else pacing.FEWEST_STEPS

    def _warmup(self, pair: Pair, *processes: TimedProcess) -> int:
        # A loader's queue fills during the first step, and the next batches come for free.
        least = max(self._least_warmup, 1 + 2 * _cycle(processes), min(self._warmups, default=1))
        least = least if self.device == "cpu" else max(least, pacing.DEVICE_WARMUP_STEPS)
        # Warm-up comes in every pair, and a stall at the start does not.
        usual = statistics.median_high(self._warmups) if self._warmups[1:] else math.inf
        return pair.find_warmup(least, usual)

    def _check_room(self, process: TimedProcess) -> None:
        # With a half to spare: the other side may need more, and both still grow.
        if 1.5 * process.freezer.private_bytes() > memory.available_bytes():
            self._give_up_turns("the sides do not fit in memory together")
        if (device := process.about["device_memory"]) and 1.5 * device["held"] > device["free"]:
            self._give_up_turns("the sides do not fit on the GPU together")

    def _give_up_turns(self, obstacle: str) -> NoReturn:
        self.obstacle = obstacle
        raise _RestartPair

    def _shuffled(self) -> list[int]:
        return self._random.sample([0, 1], 2)


class _RestartPair(Exception):
    """The pair must begin again, because the way to make it has changed."""


def _cycle(processes: Iterable[TimedProcess]) -> int:
    """The steps in one burst of the loaders' workers, or 0 without any. A turn should be whole bursts."""
    workers = [process.about["workers"] for process in processes if process.about["workers"]]
    return (math.lcm(*workers) if math.lcm(*workers) <= 32 else max(workers)) if workers else 0
