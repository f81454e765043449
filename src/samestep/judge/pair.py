"""Judges two records that belong to no suite, as a suite's reference and candidate would be judged."""

from dataclasses import replace

from samestep.config.cases import REFERENCE, Case, Numerics, Side
from samestep.judge.case import judge
from samestep.judge.evidence import Evidence
from samestep.records.models import Record
from samestep.records.trace import Trace
from samestep.run.job import Job
from samestep.verify.models import Check

CANDIDATE = "candidate"


def pair_case(reference: Side, candidate: Side, follow_seconds: float = 0) -> Case:
    sides = [reference, candidate]
    return Case("", "", {}, sides, warmup=1, baseline=False, must_run=False, follow_seconds=follow_seconds)


def judge_pair(
    old: Record,
    new: Record,
    demand: Numerics = "equivalent",
    tolerance: float | None = None,
    traces: tuple[list[Trace], list[Trace]] = ([], []),
    shift: int | None = None,
    other: str = "the reference",
) -> Check:
    """`other` is what to call the old run."""
    job = Job([], old.steps, serving=bool(old.served))
    case = pair_case(Side(REFERENCE, job), Side(CANDIDATE, job, numerics=demand, tolerance=tolerance))
    sides = dict(zip((REFERENCE, CANDIDATE), traces, strict=True))
    evidence = Evidence({REFERENCE: old, CANDIDATE: new}, traces=sides, shift=shift, stored=sides.keys())
    check = judge(replace(case, reference_is=other), evidence).sides[1].against_reference
    assert check
    return check.model_copy(update={"repeat": None})
