"""Shows how far a long run has got and how long it will take, on standard error."""

import time

from tqdm import tqdm

from samestep.report.text import say
from samestep.run.job import Job

_QUIET_SECONDS, _SECONDS_TO_A_LINE = 3, 15


class RunProgress:
    """A line that is redrawn on a terminal, and elsewhere a new one now and then."""

    def __init__(self, lead: str, job: Job) -> None:
        words = job.spec.words() if job.spec else ["under the profiler"] * bool(job.profiling)
        say(subject := f"{lead} {', '.join(words)}".rstrip())
        plan = job.spec.plan if job.spec else None
        self._subject, self._timeout = subject, plan.seconds if plan and plan.seconds else job.timeout
        self.total = plan.expected_steps if plan else job.steps
        self._began = self._said_at = time.monotonic()
        self._marks: list[tuple[float, int]] = []
        self._bar: tqdm[None] | None = None

    def show(self, steps: int) -> None:
        now = time.monotonic()
        self._marks = [*self._marks[-49:], (now, steps)]
        if now - self._began < _QUIET_SECONDS or not steps:
            return
        self._bar = (
            self._bar if self._bar is not None else tqdm(bar_format="  {desc}", leave=False, disable=None)
        )
        text = f"{self._subject}: {self._standing(now, steps)}"
        if not self._bar.disable:
            self._bar.set_description_str(text)
        elif now - self._said_at >= _SECONDS_TO_A_LINE:
            self._said_at = now
            say(f"  {text}")

    def _standing(self, now: float, steps: int) -> str:
        (then, before), left = self._marks[0], max(0, self._timeout - (now - self._began))
        if not steps < self.total or steps == before:
            return f"step {steps:,}, at most {left:.0f} s left"
        left = min(left, (self.total - steps) * (now - then) / (steps - before))
        return f"step {steps:,} of {self.total:,}, about {left:.0f} s left"

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
