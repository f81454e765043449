"""Says which figures of a published report hold in a new one."""

from collections.abc import Iterator, Mapping
from typing import Literal

from samestep.common.stored import Stored
from samestep.judge.pair import judge_pair
from samestep.records.models import Record
from samestep.records.status import STATUS_WORDS
from samestep.verify.models import Check, SideVerdict
from samestep.verify.outcome import Outcome, worst
from samestep.verify.speed import phrases
from samestep.verify.speed.models import SpeedCheck

Standing = Literal["holds", "differs", "inconclusive", "context"]
_OUTCOMES: dict[Standing, Outcome] = {"holds": "pass", "differs": "fail", "inconclusive": "inconclusive"}
_STANDINGS = {outcome: standing for standing, outcome in _OUTCOMES.items()}


class Figure(Stored):
    run: str
    name: str
    published: str
    measured: str
    standing: Standing
    """A time by itself is `context`: runs made apart can differ by a quarter."""
    note: str = ""


class Replication(Stored):
    """What `samestep remeasure --json` prints."""

    format_version: Literal[1] = 1
    outcome: Outcome
    figures: list[Figure]


_Row = tuple[str, str, str, Standing, str]


def replicate(published: Mapping[str, SideVerdict], measured: Mapping[str, SideVerdict]) -> Replication:
    figures = [
        Figure(run=run, name=name, published=was, measured=now, standing=standing, note=note)
        for run, old in published.items()
        for name, was, now, standing, note in _of_side(old, measured.get(run))
    ]
    outcome = worst(_OUTCOMES[each.standing] for each in figures if each.standing != "context")
    return Replication(outcome=outcome, figures=figures)


def _of_side(old: SideVerdict, new: SideVerdict | None) -> Iterator[_Row]:
    was, now = old.record, new.record if new else None
    if was.status == "skipped":
        return
    if not new or not now or now.status in ("skipped", "cancelled"):
        yield "run", STATUS_WORDS[was.status], "not made", "inconclusive", now.cause if now else ""
        return
    if {was.status, now.status} != {"ok"}:
        # Two failures need not have one cause. But a sweep is meant to run out of memory.
        standing: Standing = "inconclusive" if was.status == now.status else "differs"
        standing = "holds" if old.ends_sweep and new.ends_sweep else standing
        yield "run", STATUS_WORDS[was.status], STATUS_WORDS[now.status], standing, now.cause
        return
    if was.losses:
        last = f"{now.losses[-1]:.9g}" if now.losses else ""
        yield "losses", f"{was.losses[-1]:.9g}", last, *_losses(old, new)
    for name, a, b in (
        ("numerics", old.against_reference, new.against_reference),
        ("outputs", old.against_eager, new.against_eager),
    ):
        if a and (a.verdict != "inconclusive" or (b and b.outcome == "fail")):
            yield name, a.verdict, b.verdict if b else "", _verdict(a, b, was, now), ""
    before, after = _outcomes(old), _outcomes(new)
    for name in before | after:
        first, second = before.get(name, "inconclusive"), after.get(name, "inconclusive")
        # What was not shown then is no published figure, but it must not fail now.
        if first != "inconclusive" or second == "fail":
            standing = "holds" if first == second else "differs"
            standing = "inconclusive" if second == "inconclusive" else standing
            yield name, before.get(name, ""), after.get(name, ""), standing, ""
    if was.served and was.served[0].output_sample:
        check, sample = judge_pair(was, now), now.served[0].output_sample if now.served else []
        published, measured = f"{was.served[0].output_sample[0]:.9g}", f"{sample[0]:.9g}" if sample else ""
        yield "response", published, measured, _STANDINGS[check.outcome], check.verdict
    if old.speed and old.speed.interval:
        figure = phrases.figure(new.speed) if new.speed and new.speed.relative else "not timed"
        yield "relative speed", phrases.figure(old.speed), figure, *_speed(old.speed, new.speed)
    if was.timing and now.timing:
        times = (phrases.milliseconds(each.mean_step_seconds) for each in (was.timing, now.timing))
        yield "ms/step", next(times), next(times), "context", ""
    if was.served and now.served:
        rates = (sum(run.throughput for run in each.served) / len(each.served) for each in (was, now))
        yield "samples/s", f"{next(rates):.1f}", f"{next(rates):.1f}", "context", ""


def _outcomes(side: SideVerdict) -> dict[str, Outcome]:
    """The outcomes of the checks against baselines and of the speed gates, by name."""
    checks = {"baseline": side.against_baseline, **side.other_checks}
    found: dict[str, Outcome] = {
        f"{name} check": "pass" if check.passes_so_far else check.outcome
        for name, check in checks.items()
        if check
    }
    if side.speed and side.speed.failed_side:
        found["timing"] = side.speed.outcome
    return found | {f"{gate.name} gate": gate.outcome for gate in (side.speed.gates if side.speed else [])}


def _losses(old: SideVerdict, new: SideVerdict) -> tuple[Standing, str]:
    """Judges the whole record: each step's loss on each rank, and the final weights."""
    was, now = old.record, new.record
    logs = [(each.losses, each.log.places, each.log.repeats) for each in (was, now) if each.log]
    if logs[1:] and logs[0] == logs[1] and was.digests == now.digests:
        return "holds", "every step, as printed"
    # Without the repeats, whose spread was never part of the published losses.
    first, second = (each.model_copy(update={"repeat_difference": None}) for each in (was, now))
    check = judge_pair(first, second, "identical", other="the published run")
    if check.reason == "bitwise":
        return "holds", "every step, bit for bit"
    if not (differences := _other_machine(was, now)):
        return _STANDINGS[check.outcome], f"it {check.summary}"
    checks = [side.against_baseline for side in (old, new)]
    baselines = [side.baseline.record if side.baseline else None for side in (old, new)]
    if all(check and check.passes_so_far for check in checks) and baselines[0] == baselines[1]:
        return "holds", "to rounding: both runs pass against one baseline"
    if checks[0] and checks[0].outcome == "pass" and checks[1] and checks[1].verdict == "diverged":
        return "differs", "it diverges from the baseline that the published run met"
    return "inconclusive", f"it had {', '.join(differences)}, and no baseline links the two"


def _verdict(old: Check, new: Check | None, was: Record, now: Record) -> Standing:
    if not new or new.verdict == "inconclusive":
        return "inconclusive"
    if (old.verdict == "diverged") != (new.verdict == "diverged") or old.outcome != new.outcome == "fail":
        return "differs"
    if (old.verdict, new.verdict) != ("identical", "equivalent"):
        return "holds"
    return "inconclusive" if _other_machine(was, now) else "differs"


def _speed(old: SpeedCheck, new: SpeedCheck | None) -> tuple[Standing, str]:
    assert old.interval
    if not new or not new.interval or "disturbed" in (old.reason, new.reason):
        return "inconclusive", "there is no interval to trust"
    if new.interval[0] > old.interval[1] or new.interval[1] < old.interval[0]:
        return "differs", "the intervals do not overlap"
    # Any interval that is wide enough overlaps.
    if old.verdict == new.verdict != "inconclusive":
        return "holds", f"{old.verdict} again"
    if old.verdict != "inconclusive":
        return "inconclusive", f"not clearly {old.verdict} again"
    if new.outcome == old.outcome != "inconclusive":
        return "holds", "the intervals overlap, and the gates agree"
    return "inconclusive", "the intervals overlap, and are too wide to say more"


def _other_machine(was: Record, now: Record) -> list[str]:
    return now.fingerprint.differences(was.fingerprint) if was.fingerprint and now.fingerprint else []
