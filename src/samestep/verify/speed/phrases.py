"""A speed verdict in words."""

import math

from samestep.records.measurement import Measurement
from samestep.records.status import STATUS_WORDS
from samestep.verify.speed import cause_phrases
from samestep.verify.speed.estimate import MIN_TIMED_STEPS, seconds_a_pair, work_differs
from samestep.verify.speed.interval import FEWEST_PAIRS
from samestep.verify.speed.models import Gate, SideSpeed, SpeedFinding, SpeedReason

_STEPS = {"batch": "a loader's batch", "forward": "a model's forward", "process": "the whole command"}
_VERDICTS = {
    "faster": "is faster than the reference",
    "slower": "is slower than the reference",
    "same": "is as fast as the reference",
    "inconclusive": "is not clearly faster, slower or the same",
}
_MORE_TIME = "Raise max_seconds, or --max-seconds."
_MORE_LOGS = "Runs differ by chance. Let `log` match more of them on each side, and at least 4."


def span(bounds: tuple[float, float]) -> str:
    """An interval as text, with its ends rounded outwards."""
    return f"{math.floor(bounds[0] * 1000) / 1000:.3f} to {math.ceil(bounds[1] * 1000) / 1000:.3f}"


def figure(check: SpeedFinding) -> str:
    return f"{check.relative:.3f}x ({span(check.interval) if check.interval else 'no interval yet'})"


def confidence(check: SpeedFinding) -> str:
    return f"{math.floor(check.confidence * 1e4 + 1e-6) / 100:g}%"


def milliseconds(seconds: float) -> str:
    """Milliseconds with at least four digits, so that a quotient of two can be checked."""
    return f"{seconds * 1000:.{max(1, 3 - math.floor(math.log10(max(seconds * 1000, 1e-3))))}f}"


def summary(check: SpeedFinding) -> str:
    missed = [each.name for each in check.gates if each.outcome == "fail"]
    if missed and not (check.verdict == "slower" and missed == ["at_least"]):
        return f"misses its {' and '.join(missed)} gate{'s' if missed[1:] else ''}, at {figure(check)}"
    return f"{_VERDICTS[check.verdict]}: {figure(check)}"


def gate(checked: Gate) -> str:
    met = {"pass": "met", "fail": "missed", "inconclusive": "not decided"}[checked.outcome]
    measured = "nothing" if checked.measured is None else f"{checked.measured:.5g}"
    return f"{checked.name}: {checked.limit:g} is {met}, with {measured} measured."


def details(check: SpeedFinding, measurement: Measurement, held: list[float]) -> list[str]:
    """`held` is the most of each side's time that can be protection's."""
    old, new, pairs = check.reference, check.candidate, len(check.pair_relatives)
    assert old
    assert new
    lines = [
        f"{milliseconds(new.step_seconds)} ms a step against {milliseconds(old.step_seconds)}, over "
        f"{check.steps} steps in {pairs} pair{'s' if pairs > 1 else ''} of processes. "
        f"Confidence {confidence(check)}, margin {check.margin * 100:g}%."
    ]
    lines += cause_phrases.throughput(old, new)
    lines += [gate(each) for each in check.gates if (each.name, each.limit) != ("at_least", 1)]
    if max(held) >= check.margin / 2:
        cost = f"up to {held[1]:.0%} of this side's time and {held[0]:.0%} of the reference's"
        lines.append(f"Protection's work on file calls took {cost}. The interval allows for that.")
    if check.reason != "measured" and check.seconds_needed is None and abs(held[0] - held[1]) > check.margin:
        lines.append("To decide it, time it where protection can use an overlay: see docs/verdicts.md.")
    elif check.reason != "measured":
        lines.append(_MORE_LOGS if check.method == "logs" else _undecided(check))
    if max(old.warmup_seconds, new.warmup_seconds) >= 0.5 or old.compiles or new.compiles:
        lines.append(_warmup(check, old, new))
    lines += cause_phrases.side_costs(check)
    if check.verdict in ("faster", "slower") and measurement.profiles and not check.causes:
        lines.append("A profile of a few steps does not show where the difference lies.")
    return lines + method(measurement) + cause_phrases.of_profiles(check, measurement)


def method(measurement: Measurement) -> list[str]:
    lines = [f"A step is {_STEPS[measurement.step_is]}."] if measurement.step_is in _STEPS else []
    if measurement.method == "processes":
        why = f", because {measurement.obstacle}" if measurement.obstacle else ""
        lines.append(f"The sides alternated as whole processes{why}. That is noisier than taking turns.")
    if ended := measurement.ended_early:
        lines.append(f"The {ended[0]} came to its end while being timed, and was restarted.")
    return lines


def unmeasured(measurement: Measurement) -> tuple[SpeedReason, str, list[str]]:
    if failure := measurement.failure:
        what = f"could not be timed: the {failure.side} {STATUS_WORDS[failure.status]}: {failure.cause}"
        return "run_failed", what, [f"| {line}" for line in failure.log_tail[-10:]]
    if measurement.pairs and not measurement.step_is and not measurement.ended_early:
        return "too_short", f"could not be timed: a log has times for fewer than {MIN_TIMED_STEPS} steps", []
    if not measurement.pairs:
        return "run_failed", "was not timed, because a run failed", []
    last, needed = measurement.pairs[-1], f"{MIN_TIMED_STEPS} steps after warm-up"
    if work_differs(last):
        old, new = (side.samples for side in last.sides)
        what = f"was not timed: its step has {new} samples, and the reference's has {old}"
        return "work_differs", what, ["Give both the same batch, or time the whole command: step_is process."]
    if measurement.ended_early:
        what = f"could not be timed: the {measurement.ended_early[0]} ends before {needed}"
        return "too_short", what, [f"{last.steps()} steps were seen. Let the script run for 100 or more."]
    hint = f"At least {least_seconds(measurement)} s more are needed. {_MORE_TIME}"
    if keeps_compiling(measurement):
        hint = "torch.compile was still making graphs: TORCH_LOGS=recompiles tells why."
    what = f"could not be timed: the time ran out during warm-up, after {sum(measurement.pair_seconds):.1f} s"
    return "too_few_pairs", what, [hint]


def keeps_compiling(measurement: Measurement) -> bool:
    pairs = measurement.pairs[-1:]
    return any(side.last_compiled > max(0, pair.rounds // 2) for pair in pairs for side in pair.sides)


def least_seconds(measurement: Measurement) -> int:
    return math.ceil((FEWEST_PAIRS + 1) * seconds_a_pair(measurement))


def _undecided(check: SpeedFinding) -> str:
    if check.seconds_needed is None:
        return "It lies so near a threshold that more time may not decide it. Move the margin or the gate."
    about = "About" if check.interval else "At least"
    more = math.ceil(check.seconds_needed)
    return f"{about} {more} s more are needed, after {check.seconds:.0f} s. {_MORE_TIME}"


def _warmup(check: SpeedFinding, old: SideSpeed, new: SideSpeed) -> str:
    what = "Warm-up and compilation" if old.compiles or new.compiles else "Warm-up"
    steps = f"{check.warmup_steps} step{'' if check.warmup_steps == 1 else 's'}"
    line = f"{what}, left out: {new.warmup_seconds:.1f} s against {old.warmup_seconds:.1f} s, in {steps}."
    return line + (f" That pays off after {check.payoff_steps:,} steps." if check.payoff_steps else "")
