"""Makes the further runs of a comparison, each only once."""

import dataclasses
from collections.abc import Callable
from typing import Any

from samestep.common.errors import UserError
from samestep.common.files import digest
from samestep.run.job import Job
from samestep.run.result import Run

Named = tuple[str, Job]
"""A side's name, and its job."""
NO_ASSERTIONS = {"PYTHONOPTIMIZE": "1"}


def how_it_runs(job: Job) -> list[str]:
    """The words that tell a further run from the ordinary one."""
    if job.open_loop:
        kind = {"plain": "", "repeat": "repeated", "jitter": "jittered"}[job.open_loop.kind]
        words = ["in open loop", kind, "renamed" if job.open_loop.renames else ""]
    elif follow := job.follow:
        words = [
            "from its checkpoint" if follow.start_from else "to its end",
            "in float64" if follow.wide else "",
        ]
        words += ["damped" if follow.damped else "", "again" if follow.again else ""]
        words.append("with real steps after each event" if follow.chosen and not follow.keep_in else "")
    elif watch := job.watch:
        is_again = watch.jitter or watch.focus is not None
        words = ["in float64" if watch.wide else "in its own precision", "driven" if watch.driven else ""]
        words += ["damped" if watch.damped else "", "again" if is_again else ""]
        words.append("" if job.dropout or watch.driven or watch.damped else "without dropout")
        words.append("without assertions" if NO_ASSERTIONS.items() <= job.env.items() else "")
    else:
        words = ["under the profiler" if job.profiling else ""]
    return [*filter(None, words)]


class RefusedError(UserError):
    """Protection stopped a further run. What that run showed, or failed to show, must decide nothing."""


class Runs:
    def __init__(self, launch_all: Callable[[list[Named]], list[Run]]) -> None:
        """`launch_all` may run the jobs that it is given at the same time."""
        self._launch_all = launch_all
        self._made: dict[str, Run] = {}

    def make(self, *wanted: tuple[Named, dict[str, Any]]) -> list[Run]:
        """Each side is given with the fields of its job that change."""
        jobs = [
            (name, dataclasses.replace(job, **fields, timed=False, repeats=1))
            for (name, job), fields in wanted
        ]
        keys = [digest(dataclasses.asdict(job)) for _, job in jobs]
        new = {key: job for key, job in zip(keys, jobs, strict=True) if key not in self._made}
        self._made.update(zip(new, self._launch_all([*new.values()]), strict=True))
        for key, (name, job) in zip(keys, jobs, strict=True):
            if (run := self._made[key])["status"] == "refused":
                how = ", ".join(how_it_runs(job))
                raise RefusedError(f"Protection stopped the run of {name} {how}: {run['cause']}.")
        return [self._made[key] for key in keys]
