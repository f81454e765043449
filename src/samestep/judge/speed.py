"""What a measurement says of a candidate's speed, and of each of its gates."""

import math
from typing import Any

from samestep.config.cases import Speed
from samestep.records.measurement import Measurement
from samestep.records.models import Record
from samestep.verify.outcome import Outcome
from samestep.verify.speed import cause_phrases, phrases
from samestep.verify.speed.causes import explain
from samestep.verify.speed.estimate import Estimate, Interval, seconds_a_pair
from samestep.verify.speed.models import Explanation, Gate, SideSpeed, SpeedFinding, SpeedVerdict
from samestep.verify.speed.throughput import throughput

_OF_VERDICT: dict[SpeedVerdict, Outcome] = {"faster": "pass", "same": "pass", "slower": "fail"}
_MOST_PAIRS = 1000


def compare_speed(
    measurement: Measurement,
    demands: Speed,
    record: Record | None = None,
    samples_per_step: int | None = None,
) -> SpeedFinding:
    """`record` is the candidate's ordinary run, for the memory gate."""
    estimate, memory = Estimate.of(measurement, demands), _memory_gates(demands, record)
    fields: dict[str, Any] = {
        "confidence": 1 - estimate.error_rate,
        "margin": demands.margin,
        "seconds": sum(measurement.pair_seconds),
        **measurement.model_dump(include={"method", "step_is", "steady_allocator"}),
    }
    if measurement.failure or not estimate.pairs:
        reason, summary, details = phrases.unmeasured(measurement)
        # A side that never stops compiling has no steady speed, but the cause can be shown.
        why = _explained(measurement, None) if phrases.keeps_compiling(measurement) else Explanation()
        return SpeedFinding(
            **dict(why),
            verdict="inconclusive",
            failed_side=measurement.failure.side if measurement.failure else None,
            reason=reason,
            gates=memory,
            seconds_needed=phrases.least_seconds(measurement) if reason == "too_few_pairs" else None,
            summary=summary,
            details=[*map(phrases.gate, memory), *details, *cause_phrases.of_profiles(why, measurement)],
            **fields,
        )
    verdict, bounds, gates = estimate.verdict(), estimate.interval(), _gates(estimate) + memory
    old, new = (_side(estimate, measurement, side, samples_per_step) for side in (0, 1))
    clear = is_clear(estimate)
    if not clear and (more := _pairs_needed(estimate)):
        fields["seconds_needed"] = more * seconds_a_pair(measurement)
    if verdict == "faster" and (debt := new.warmup_seconds - old.warmup_seconds) > 0:
        fields["payoff_steps"] = math.ceil(debt / (old.step_seconds - new.step_seconds))
    if verdict in ("faster", "slower"):
        fields |= dict(_explained(measurement, new.step_seconds - old.step_seconds))
    fields |= estimate.side_costs()
    check = SpeedFinding(
        verdict=verdict,
        reason="measured" if clear else "too_noisy" if bounds else "too_few_pairs",
        relative=estimate.relative,
        interval=bounds,
        gates=gates,
        reference=old,
        candidate=new,
        steps=estimate.steps,
        pair_relatives=estimate.relatives,
        warmup_steps=measurement.pairs[0].steps(0, measurement.pairs[0].warmup),
        summary="",
        **fields,
    )
    held = [estimate.held_share(side) for side in (0, 1)]
    words = {"summary": phrases.summary(check), "details": phrases.details(check, measurement, held)}
    check = check.model_copy(update=words)
    return _disturbed(check, memory) if measurement.is_disturbed else check


def _disturbed(check: SpeedFinding, memory: list[Gate]) -> SpeedFinding:
    """Makes the finding inconclusive: waiting for other processes' kernels makes both sides look alike."""
    gates = [g if g in memory else g.model_copy(update={"outcome": "inconclusive"}) for g in check.gates]
    update = {
        "verdict": "inconclusive",
        "reason": "disturbed",
        "summary": f"ran at {phrases.figure(check)}, which is disturbed: other processes used its GPU",
        "details": ["Stop them, or name a free GPU in CUDA_VISIBLE_DEVICES."],
    }
    return check.model_copy(update={**update, "gates": gates, "seconds_needed": None, "payoff_steps": None})


def despite_divergence(check: SpeedFinding) -> SpeedFinding:
    """Marks the speed of a candidate whose numerics diverged as not counting, unless it missed a gate."""
    if check.relative is None or any(gate.outcome == "fail" for gate in check.gates):
        return check
    update = {"reason": "numerics_diverged", "payoff_steps": None, "seconds_needed": None}
    summary = f"ran at {phrases.figure(check)}, which does not count: its numerics diverged"
    return check.model_copy(update={**update, "summary": summary, "details": []} | dict(Explanation()))


def _explained(measurement: Measurement, added: float | None) -> Explanation:
    profiles = measurement.profiles
    return (explain(profiles[0], profiles[1], added) if profiles else None) or Explanation()


def _side(estimate: Estimate, measurement: Measurement, side: int, samples_per_step: int | None) -> SideSpeed:
    first, profile = measurement.pairs[0], measurement.profiles[side] if measurement.profiles else None
    step_seconds = estimate.seconds(side) / estimate.steps
    extra = first.seconds(side, 0, first.warmup) - step_seconds * first.steps(0, first.warmup)
    return SideSpeed(
        step_seconds=step_seconds,
        interval=estimate.step_interval(side),
        total_seconds=estimate.seconds(side),
        startup_seconds=first.sides[side].startup_seconds + first.sides[side].import_seconds,
        warmup_seconds=max(0.0, extra),
        compiles=first.sides[side].last_compiled >= 0,
        work=profile and profile.work,
        trace=profile and profile.trace,
        **throughput(profile, samples_per_step, step_seconds),
    )


def is_clear(estimate: Estimate, count: int | None = None) -> bool:
    """Whether it decides every gate, or the verdict if there is no gate. With `count` pairs, if given."""
    if not estimate.pairs:
        return False
    outcomes: list[str] = [gate.outcome for gate in _gates(estimate, count)]
    return "inconclusive" not in (outcomes or [estimate.verdict(count)])


def _pairs_needed(estimate: Estimate) -> int | None:
    """How many more pairs like these would decide it. None if it lies too near a threshold to say."""
    count = len(estimate.pairs)
    while count < _MOST_PAIRS:
        count += 1 + count // 20
        if is_clear(estimate, count):
            return count - len(estimate.pairs)
    return None


def _gates(estimate: Estimate, count: int | None = None) -> list[Gate]:
    gates, demands = [], estimate.demands
    if least := demands.at_least:
        # No interval can show that two speeds are equal, so 1 allows for the margin.
        by_verdict = _OF_VERDICT.get(estimate.verdict(count), "inconclusive")
        outcome = by_verdict if least == 1 else _against(estimate.interval(count), least, "pass", "fail")
        gates.append(Gate(name="at_least", limit=least, measured=estimate.relative, outcome=outcome))
    if budget := demands.budget_ms:
        outcome = _against(estimate.step_interval(1, count), budget / 1000, "fail", "pass")
        measured = 1000 * estimate.seconds(1) / estimate.steps
        gates.append(Gate(name="budget_ms", limit=budget, measured=measured, outcome=outcome))
    for name, cost in estimate.side_costs(count).items():
        if limit := getattr(demands, gate := f"{name}_at_most"):
            outcome = _against(cost.interval if cost else None, limit, "fail", "pass")
            fields = {"name": gate, "limit": limit, "measured": cost and cost.ratio, "outcome": outcome}
            gates.append(Gate.model_validate(fields))
    return gates


def _against(bounds: Interval, limit: float, above: Outcome, below: Outcome) -> Outcome:
    if bounds and bounds[0] > limit:
        return above
    return below if bounds and bounds[1] < limit else "inconclusive"


def _memory_gates(demands: Speed, record: Record | None) -> list[Gate]:
    if not (limit := demands.memory_mib):
        return []
    peak = record and record.peak_bytes
    mebibytes = peak / 2**20 if peak else None
    outcome: Outcome = "inconclusive" if mebibytes is None else "pass" if mebibytes <= limit else "fail"
    return [Gate(name="memory_mib", limit=limit, measured=mebibytes, outcome=outcome)]
