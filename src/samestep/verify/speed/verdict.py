"""What a measurement says of a candidate's speed, and of each of its gates."""

import math
from typing import Any

from samestep.config.cases import Speed
from samestep.records.measurement import Measurement
from samestep.records.models import Record
from samestep.verify.outcome import Outcome
from samestep.verify.speed import cause_phrases, phrases
from samestep.verify.speed.causes import explain
from samestep.verify.speed.estimate import Estimate, seconds_a_pair
from samestep.verify.speed.models import Explanation, Gate, SideSpeed, SpeedFinding
from samestep.verify.speed.throughput import throughput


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
    verdict, bounds, gates = estimate.verdict(), estimate.interval(), estimate.gates() + memory
    old, new = (_side(estimate, measurement, side, samples_per_step) for side in (0, 1))
    clear = estimate.is_clear()
    if not clear and (more := estimate.pairs_needed()):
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


def _memory_gates(demands: Speed, record: Record | None) -> list[Gate]:
    if not (limit := demands.memory_mib):
        return []
    peak = record and record.peak_bytes
    mebibytes = peak / 2**20 if peak else None
    outcome: Outcome = "inconclusive" if mebibytes is None else "pass" if mebibytes <= limit else "fail"
    return [Gate(name="memory_mib", limit=limit, measured=mebibytes, outcome=outcome)]
