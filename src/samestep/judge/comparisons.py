"""For each kind of obligation, the function that finds what the evidence shows."""

import shlex
from collections.abc import Callable
from typing import Literal

from samestep.config.cases import REFERENCE, Case, Numerics
from samestep.judge.check.set_order import unless_by_luck
from samestep.judge.check.verdict import explained, judge_soundness
from samestep.judge.evidence import Evidence, SeedsMissingError
from samestep.judge.obligations import Kind, Obligation, obligations
from samestep.judge.plan.inference import judge_inference
from samestep.judge.plan.numerics import compare_runs
from samestep.judge.plan.resuming import judge_resuming
from samestep.judge.plan.traces import DecidedError, MissingError, Source, Traces, Wanted
from samestep.judge.speed import compare_speed
from samestep.records.measurement import Measurement
from samestep.records.models import Record
from samestep.records.status import STATUS_WORDS
from samestep.records.work import Work
from samestep.run.job import Job
from samestep.run.spec import Spec
from samestep.verify import serving
from samestep.verify.baselines import Baselines, StoredBaseline
from samestep.verify.models import Finding, unknown
from samestep.verify.speed.models import SpeedFinding
from samestep.verify.work import compare_work

RunFinding = Literal["ran", "ends_sweep", "skipped", "disturbed", "failed"]
"""A run that ends a sweep has run out of memory as it was meant to, and has nothing to compare."""
AnyFinding = Finding | SpeedFinding | RunFinding | None
"""None means that the evidence is missing."""
_NOT_RUN = unknown("run_failed", "not compared, because the run failed")


def resumed(side: str) -> str:
    """The name under which the runs of a side's command that resumes are kept."""
    return f"{side}+resumed"


def compare(obligation: Obligation, evidence: Evidence) -> AnyFinding:
    try:
        return _COMPARISONS[obligation.kind](obligation, evidence)
    except MissingError as missing:
        return missing.meanwhile
    except DecidedError as decided:
        return decided.finding
    except SeedsMissingError:
        return None


def wanted(obligation: Obligation, evidence: Evidence) -> Wanted:
    """The runs that its verdict needs next."""
    try:
        _COMPARISONS[obligation.kind](obligation, evidence)
    except MissingError as missing:
        return missing.wanted
    except (DecidedError, SeedsMissingError):
        return []
    return []


def seeds_wanted(case: Case, evidence: Evidence) -> dict[str, int]:
    """How many runs the sides need next, for the verdicts that are still open."""
    counts: dict[str, int] = {}
    for obligation in (each for each in obligations(case) if each.kind in ("reference", "baseline")):
        try:
            _COMPARISONS[obligation.kind](obligation, evidence)
        except SeedsMissingError as missing:
            counts |= {name: max(count, counts.get(name, 0)) for name, count in missing.wanted.items()}
        except (DecidedError, MissingError):
            continue
    return counts


def traces_of(obligation: Obligation, evidence: Evidence, *sides: str | StoredBaseline) -> Traces:
    sources = (
        Source(each, evidence.traces.get(each, []), each in evidence.stored)
        if isinstance(each, str)
        else Source("its baseline", each.traces, is_stored=True)
        for each in sides
    )
    return Traces(tuple(sources), obligation.follow_seconds, obligation.side.job.remedies)


def _run(obligation: Obligation, evidence: Evidence) -> RunFinding:
    side, record = obligation.side, evidence.record(obligation.side.name)
    if side.skip:
        return "skipped"
    if side.smaller and record.status in ("out_of_memory", "skipped"):
        return "ends_sweep"
    if record.status != "ok":
        return "failed"
    return "disturbed" if obligation.case.measures and record.is_disturbed else "ran"


def _reference(obligation: Obligation, evidence: Evidence) -> AnyFinding:
    expected, actual = evidence.record(REFERENCE), evidence.record(obligation.side.name)
    if _run(obligation, evidence) == "ends_sweep":
        return _outgrown_by_reference(evidence)
    if obligation.case.converge and expected.status == actual.status == "ok":
        return _over_seeds(obligation, evidence, _baseline_of_reference(obligation.case, evidence))
    if obligation.side.job.serving and expected.status == actual.status == "ok":
        if not (expected.served and actual.served):
            return None
        return serving.against_reference(expected.served, actual.served, obligation.tolerance)
    traces, other = (
        traces_of(obligation, evidence, REFERENCE, obligation.side.name),
        obligation.case.reference_is,
    )
    if (
        obligation.side.infers
        and obligation.follow_seconds
        and {expected.status, actual.status} <= {"ok", "empty"}
    ):
        return _explained(traces.decide(lambda own: judge_inference(own, other)), obligation, traces, other)
    found = compare_runs(
        expected, actual, other, traces, obligation.demand, obligation.tolerance, evidence.shift
    )
    if not (expected.log or actual.log):
        found = unless_by_luck(_explained(found, obligation, traces, other), traces, other)
    if obligation.side.infers and found.verdict != "inconclusive":
        return None  # Its records hold no numbers.
    if (
        found.reason in ("beyond_rounding", "rounds_worse", "differs_later", "length_differs")
        and found.method
    ):
        return found.model_copy(update={"repeat": _repeat_command(expected, actual, obligation.side.job)})
    return found


def _baseline_of_reference(case: Case, evidence: Evidence) -> StoredBaseline | None:
    """Its runs stand for the reference as long as that has the baseline's numbers."""
    baselines = evidence.baselines.get(REFERENCE) if case.has_baseline(case.sides[0]) else None
    if not (
        baselines and (baseline := baselines.current.nearest(evidence.record(REFERENCE))) and baseline.seeds
    ):
        return None
    found = compare(Obligation("baseline", case, case.sides[0]), evidence)
    return baseline if isinstance(found, Finding) and found.agrees else None


def _over_seeds(obligation: Obligation, evidence: Evidence, baseline: StoredBaseline | None) -> Finding:
    from samestep.judge.seeds import as_finding  # Here, because it imports SciPy.

    assert obligation.case.converge
    old, name = baseline or evidence.seeds.get(REFERENCE, []), obligation.side.name
    return as_finding(old, evidence.seeds.get(name, []), obligation.case.converge, name)


def _resume(obligation: Obligation, evidence: Evidence) -> AnyFinding:
    if (record := evidence.record(obligation.side.name)).status != "ok":
        found = unknown("run_failed", f"{STATUS_WORDS[record.status]}: {record.cause}")
        return _explained(found, obligation, traces_of(obligation, evidence, obligation.side.name))
    side = obligation.side
    assert side.resumed
    own, commands = (
        traces_of(obligation, evidence, resumed(side.name)).live,
        (side.job.argv, side.resumed.argv),
    )
    traces = traces_of(obligation, evidence, side.name)
    return _explained(traces.decide(lambda each: judge_resuming(each, own, commands)), obligation, traces)


def _check(obligation: Obligation, evidence: Evidence) -> AnyFinding:
    traces = traces_of(obligation, evidence, obligation.side.name)
    return traces.decide(lambda own: judge_soundness(own, obligation.side.job.steps))


def _explained(found: Finding, obligation: Obligation, traces: Traces, *other: str) -> Finding:
    return explained(found, traces, [*other, "it"], obligation.side.job.steps)


def _work(obligation: Obligation, evidence: Evidence) -> AnyFinding:
    """Against the side's baseline, or against the reference if the suite has no baselines."""
    side, case, record = obligation.side, obligation.case, evidence.record(obligation.side.name)
    if record.status != "ok":
        return "ends_sweep" if _run(obligation, evidence) == "ends_sweep" else _NOT_RUN

    def counted(name: str) -> Work | None:
        traces = traces_of(obligation, evidence, name)
        return (
            traces.one(traces.live, Spec(counted=True)).work if evidence.record(name).status == "ok" else None
        )

    if not case.has_baseline(side):
        return compare_work(counted(REFERENCE), counted(side.name), case.work, "the reference")
    stored = evidence.baselines.get(side.name)
    if not (stored and (baseline := stored.current.nearest(record))):
        return unknown("baseline_missing", "has no baseline to compare its work with")
    there, here = (
        own and (own.torch, own.device) for own in (baseline.record.fingerprint, record.fingerprint)
    )
    if there != here:
        return unknown(
            "baseline_missing", "has no baseline of this torch and device to compare its work with"
        )
    return compare_work(baseline.work, counted(side.name), case.work, "its baseline")


def _outgrown_by_reference(evidence: Evidence) -> Finding | RunFinding:
    if evidence.record(REFERENCE).status != "ok":
        return "ends_sweep"
    return unknown("no_room", "has no memory for a size that the reference runs")


def _repeat_command(expected: Record, actual: Record, job: Job) -> str:
    flags = {
        f"--steps={job.steps}": True,
        f"--seed={job.seed}": job.seed is not None,
        f"--threads={job.threads}": (job.threads or 1) > 1,
        "--deterministic": job.deterministic,
        "--no-dropout": not job.dropout,
        "--no-remedies": not job.remedies,
    }
    words = [flag for flag, wanted in flags.items() if wanted]
    words += [f"--writable={path}" for path in job.writable]
    return shlex.join(["samestep", "compare", expected.command, actual.command, "--only", "numerics", *words])


def _baseline(obligation: Obligation, evidence: Evidence) -> AnyFinding:
    record, baselines = evidence.record(obligation.side.name), evidence.baselines_for(obligation)
    other = "its baseline" if obligation.kind == "baseline" else "the base branch's baseline"
    if baselines is None:
        return None
    # Damage to any of them counts, or it would go unnoticed until the one machine that uses it.
    if baselines.damage:
        summary = f"cannot be judged: {other} is damaged or out of reach"
        return unknown("baseline_damaged", summary, *baselines.damage)
    if _run(obligation, evidence) == "ends_sweep":
        return _outgrown_baselines(obligation, evidence, baselines)
    if record.status != "ok":
        return _NOT_RUN
    if not (baseline := baselines.nearest(record)):
        return unknown("baseline_missing", "has no baseline")
    is_log = bool(record.log or baseline.record.log)
    differences = [] if is_log else baseline.differences(record)
    demand: Numerics = "equivalent" if differences else obligation.demand
    traces, tolerance = (
        traces_of(obligation, evidence, baseline, obligation.side.name),
        obligation.tolerance if is_log else None,
    )
    found = compare_runs(baseline.record, record, other, traces, demand, tolerance)
    may_change = obligation.case.converge and obligation.kind == "baseline" and not obligation.case.sides[1:]
    if may_change and baseline.seeds and not found.agrees:
        return _over_seeds(obligation, evidence, baseline)
    found = found if is_log else _explained(found, obligation, traces, other)
    needs_hint = differences and found.verdict == "inconclusive"
    hints = [f"The baseline had {', '.join(differences)}."] if needs_hint else []
    return found.model_copy(update={"other_fingerprint": bool(differences), "details": found.details + hints})


def _outgrown_baselines(obligation: Obligation, evidence: Evidence, baselines: Baselines) -> AnyFinding:
    # A run that ran out of memory left no fingerprint, so that of the size before describes the machine.
    smaller = evidence.smaller.get(obligation.side.name)
    machine = smaller.fingerprint if smaller else None
    must_fit = [each for each in baselines.versions if each.must_fit_on(machine)]
    # No new baseline could carry a reason for this, so the base branch's are only listed as removed.
    if not must_fit or obligation.kind == "base" or evidence.record(obligation.side.name).status == "skipped":
        return "ends_sweep"
    command = shlex.join(["git", "rm", *(f"{each.path}.dvc" for each in must_fit)])
    remedy = f"If that is intended: {command}"
    return unknown("no_room", "has no memory for a size that its baseline ran", remedy)


def _eager(obligation: Obligation, evidence: Evidence) -> AnyFinding:
    record = evidence.record(obligation.side.name)
    if record.status != "ok":
        return _NOT_RUN
    return serving.against_eager(record.served, obligation.tolerance) if record.served else None


def _speed(obligation: Obligation, evidence: Evidence) -> AnyFinding:
    side = obligation.side
    assert side.speed
    if _run(obligation, evidence) == "ends_sweep":
        return _outgrown_by_reference(evidence) if not side.has_losses else "ends_sweep"
    measurement = evidence.measurements.get(side.name, Measurement())
    return compare_speed(measurement, side.speed, evidence.records.get(side.name), side.samples_per_step)


_COMPARISONS: dict[Kind, Callable[[Obligation, Evidence], AnyFinding]] = {
    "run": _run,
    "baseline": _baseline,
    "reference": _reference,
    "base": _baseline,
    "eager": _eager,
    "resume": _resume,
    "check": _check,
    "work": _work,
    "speed": _speed,
}
