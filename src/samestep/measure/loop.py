"""Makes the runs that the judge asks for, each only once, until it has a verdict."""

import dataclasses
import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Mapping
from typing import TypeVar

from samestep.common.files import digest
from samestep.config.cases import Case
from samestep.judge import comparisons
from samestep.judge.check.verdict import explained
from samestep.judge.evidence import Evidence
from samestep.judge.obligations import obligations
from samestep.judge.plan.baseline import Calibrated, for_baseline
from samestep.judge.plan.traces import DecidedError, MissingError, Source, Traces, Wanted
from samestep.measure.profiling import counting
from samestep.records import seed_runs
from samestep.records.extract_trace import extract_trace, first_steps_of
from samestep.records.models import Record
from samestep.records.seed_runs import SeedRun
from samestep.records.trace import Trace
from samestep.run.job import Job
from samestep.run.result import Run
from samestep.run.seeds import with_seed
from samestep.run.spec import Plan, Spec

Named = tuple[str, Job]
"""A side's name, and its job."""
T = TypeVar("T")


class Loop:
    def __init__(
        self, launch_all: Callable[[list[Named]], list[Run]], expect: Callable[[Named], None] = lambda _: None
    ) -> None:
        """`launch_all` may run the jobs that it is given at the same time.

        `expect` is told of a job that will come after the next one, by that one's plan.
        """
        self._launch_all, self._expect = launch_all, expect
        self._traces: dict[str, list[Trace]] = {}
        """By the side's name and job. So equal commands are both run, and a bisection's reference once."""
        self._ordinary: dict[int, Run] = {}
        self._checkpoint: tempfile.TemporaryDirectory[str] | None = None

    def traces(self, name: str, job: Job) -> list[Trace]:
        """All that was run of the side. The list grows, and may be given what is known already."""
        return self._traces.setdefault(digest(name, dataclasses.asdict(job)), [])

    def ordinary(self, jobs: Mapping[str, Job], follow_seconds: float) -> list[Run]:
        """Each side's ordinary run, as it was after its first steps."""
        sides = tuple(Source(*each, is_stored=False) for each in self._by_name(jobs).items())

        if follow_seconds and len(sides) == 2 and not any(each.traces for each in sides):
            self._expect((sides[1].name, self._altered(jobs, sides[1].name, Spec(plan=Plan()))))

        def find() -> list[Trace]:
            traces = Traces(sides, follow_seconds)
            try:
                whole = traces.followed(Spec()) if follow_seconds else []
            except DecidedError:  # The judge will say so too.
                return [next(iter(each.traces), None) or traces.one(each, Spec()) for each in sides]
            # What stops the follower, as a CUDA graph does, need not stop the first steps.
            is_seen = whole and not any(
                each.failure and each.course and each.course.gave_up for each in whole
            )
            return whole if is_seen else traces.each(Spec())

        return [self._ordinary[id(each)] for each in self._until_known(jobs, find)]

    def train(self, name: str, job: Job, seed: int) -> SeedRun:
        """One whole run with that seed. It is not kept."""
        job, spec = with_seed(job, seed)
        [run] = self._launch_all([(name, self._altered({name: job}, name, spec))])
        return seed_runs.of_trace(seed, extract_trace(run, spec, job.steps))

    def for_case(self, case: Case, evidence: Evidence, jobs: Mapping[str, Job] | None = None) -> Evidence:
        """The evidence, with the traces that the case needs. `jobs` replace those of its sides."""
        own = {side.name: side.job for side in case.sides} | dict(jobs or {})
        own |= {comparisons.resumed(side.name): side.resumed for side in case.sides if side.resumed}
        evidence = dataclasses.replace(evidence, traces=self._by_name(own))
        for obligation in (each for each in obligations(case) if each.kind != "speed"):
            while wanted := comparisons.wanted(obligation, evidence):
                self._make(own, wanted)
        return evidence

    def for_baseline(self, case: Case, name: str, record: Record) -> Calibrated:
        job = next(side.job for side in case.sides if side.name == name)

        def find() -> Calibrated:
            traces = Traces((Source(name, self.traces(name, job)),), case.follow_seconds, job.remedies)
            made = for_baseline(traces, record, bool(case.work))
            obstacle = made.obstacle and explained(made.obstacle, traces, ["it"], job.steps)
            return made.model_copy(update={"obstacle": obstacle})

        return self._until_known({name: job}, find)

    def _by_name(self, jobs: Mapping[str, Job]) -> dict[str, list[Trace]]:
        return {name: self.traces(name, job) for name, job in jobs.items()}

    def _until_known(self, jobs: Mapping[str, Job], find: Callable[[], T]) -> T:
        while True:
            try:
                return find()
            except MissingError as missing:
                self._make(jobs, missing.wanted)

    def _make(self, jobs: Mapping[str, Job], wanted: Wanted) -> None:
        altered = [(name, self._altered(jobs, name, spec)) for name, spec in wanted]
        for (name, spec), run in zip(wanted, self._launch_all(altered), strict=True):
            trace = extract_trace(run, spec, jobs[name].steps)
            self.traces(name, jobs[name]).append(trace)
            if spec.is_ordinary:
                self._ordinary[id(trace)] = {
                    **first_steps_of(run, jobs[name].steps),
                    "journals": [],
                    "sources": {},
                }

    def _altered(self, jobs: Mapping[str, Job], name: str, spec: Spec) -> Job:
        job = jobs[name]
        changed = functools.partial(dataclasses.replace, job, timed=False, repeats=1)
        if spec.counted:
            return changed(**counting(until=job.steps))
        if spec.scrutiny:
            is_set = job.seed is not None or "PYTHONHASHSEED" in os.environ | job.env
            seed = (
                {}
                if is_set
                else {"PYTHONHASHSEED": str(spec.scrutiny.hash_seed * spec.scrutiny.is_hash_loose)}
            )
            job = dataclasses.replace(job, env=job.env | seed)
        plan = spec.plan
        if plan and plan.keep_after:
            self._checkpoint = tempfile.TemporaryDirectory(prefix="samestep-checkpoint-")
        is_of_checkpoint = plan and (plan.keep_after or plan.resumes)
        return changed(
            spec=spec,
            step="optimizer",
            remedies=job.remedies and not spec.scrutiny,
            reads_source=bool(plan) and spec.is_ordinary and len({*map(_code_of, jobs.values())}) > 1,
            dropout=job.dropout and spec.dropout,
            deterministic=job.deterministic or spec.deterministic,
            env=job.env | ({} if spec.assertions else {"PYTHONOPTIMIZE": "1"}),
            timeout=job.timeout + (plan.seconds if plan else 0),
            checkpoint=self._checkpoint.name if self._checkpoint and is_of_checkpoint else None,
        )


def _code_of(job: Job) -> tuple[object, ...]:
    """What decides which of the user's code a job runs."""
    words = [word for each in job.argv for word in each.split()]
    named = (
        word for before, word in itertools.pairwise(["", *words]) if word.endswith(".py") or before == "-m"
    )
    return job.cwd, job.revision, job.env.get("PYTHONPATH"), *named
