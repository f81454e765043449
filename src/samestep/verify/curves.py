"""Judges two loss curves, of which at least one comes from a log."""

import math
import statistics
from array import array
from dataclasses import dataclass
from typing import Any

from samestep.records.models import Record
from samestep.verify.alignment import Alignment, Curve, Key, Point, align
from samestep.verify.models import Check, Reason

MIN_SHARED_LOSSES = 2
# The band reaches so many times the runs' widest spread nearby beyond their highest and their lowest loss.
BAND_REACH = 3
BAND_WINDOW = 10
_VAGUE = 0.1


def compare_records(expected: Record, actual: Record, other: str, tolerance: float | None) -> Check:
    old, new = Curve.of(expected), Curve.of(actual)
    curves = [new, *(Curve(*_present(new, repeat), new.precision) for repeat in new.repeats)]
    checks = [compare(old, curve, align(old, curve), other, tolerance) for curve in curves]
    return max(
        checks, key=lambda check: ["identical", "equivalent", "inconclusive", "diverged"].index(check.verdict)
    )


def compare(expected: Curve, actual: Curve, aligned: Alignment, other: str, tolerance: float | None) -> Check:
    """`other` is what to call the expected run. A tolerance goes before a band, and that before equality."""
    points, notes = aligned.points, _notes(aligned, other)
    finite = [point for point in points if math.isfinite(point.expected) and math.isfinite(point.actual)]
    largest = max((point.relative for point in finite), default=None)

    def check(verdict: Any, reason: Reason, summary: str, *details: str, at: Point | None = None) -> Check:
        outcome: Any = {"diverged": "fail", "inconclusive": "inconclusive"}.get(verdict, "pass")
        step = int(at.key[-1]) if at and aligned.parts != (0,) else None
        return Check(
            verdict=verdict, outcome=outcome, reason=reason, step=step, largest_difference=largest,
            summary=summary, details=[*details, *notes],
        )  # fmt: skip

    if aligned.parts is None and expected.losses and actual.losses:
        return check(
            "inconclusive", "steps_missing", f"cannot be aligned with {other}: they count different things"
        )
    limits, rule = bounds(expected, actual, aligned, tolerance), _rule(expected, tolerance)
    for point, (low, high) in zip(points, limits, strict=True):
        if math.isfinite(point.expected) and not low <= point.actual <= high:
            if (
                expected.repeats
                and not tolerance
                and all(each[point.index] is None for each in expected.repeats)
            ):
                summary = f"cannot be judged: no repeat of {other} has {aligned.name(point.key)}"
                return check("inconclusive", "steps_missing", summary)
            loss = f"Loss is {point.actual!r}, not {point.expected!r} (off by {point.relative:.1e})."
            summary = f"diverged from {other} at {aligned.name(point.key)}"
            return check(
                "diverged", "losses_differ", summary, loss.replace(" (off by nan)", ""), rule, at=point
            )
    if bad := aligned.not_finite[0]:
        return check(
            "inconclusive", "not_finite", f"cannot be judged: {other} is not finite at {aligned.name(bad)}"
        )
    if bad := aligned.not_finite[1]:
        return check(
            "diverged", "not_finite", f"diverged from {other}: it is not finite at {aligned.name(bad)}"
        )
    if not expected.losses or not actual.losses:
        return check(
            "inconclusive",
            "too_short",
            f"cannot be judged: {'it' if expected.losses else other} has no training loss",
        )
    if aligned.superseded >= max(len(points), 3):
        return check(
            "inconclusive", "steps_missing", f"cannot be aligned with {other}: most steps have several losses"
        )
    if len(points) < MIN_SHARED_LOSSES:
        return check(
            "inconclusive",
            "too_short",
            f"has a loss at fewer than {MIN_SHARED_LOSSES} of the steps of {other}",
        )
    if aligned.gaps(aligned.only_expected) or aligned.gaps(aligned.only_actual):
        summary = f"agrees with {other} in {len(points):,} losses, but steps are missing"
        return check("inconclusive", "steps_missing", summary, rule)
    size = statistics.median(abs(point.expected) for point in points)
    if not tolerance and statistics.median(high - low for low, high in limits) > 2 * _VAGUE * size:
        return check(
            "inconclusive",
            "too_noisy",
            f"cannot be told from {other}: a tenth of the loss would not show",
            rule,
        )
    if all(abs(point.actual - point.expected) <= _slack(expected, actual, point) for point in points):
        return check(
            "identical", "as_printed", f"is identical to {other} in {len(points):,} losses, as printed"
        )
    summary = f"is equivalent to {other}: {len(points):,} losses within {largest:.1e}"
    return check("equivalent", "within_tolerance" if tolerance else "within_band", summary, rule)


@dataclass(frozen=True)
class Compared:
    """A candidate, as a plot needs it."""

    name: str
    expected: Curve
    actual: Curve
    aligned: Alignment
    tolerance: float | None


def bounds(
    expected: Curve, actual: Curve, aligned: Alignment, tolerance: float | None
) -> list[tuple[float, float]]:
    """The lowest and the highest loss that passes, at each point."""
    runs = [
        [
            loss
            for loss in (point.expected, *(each[point.index] for each in expected.repeats))
            if loss is not None and math.isfinite(loss)
        ]
        for point in aligned.points
    ]
    spreads, limits = [max(losses, default=0) - min(losses, default=0) for losses in runs], []
    for i, point in enumerate(aligned.points):
        if not math.isfinite(point.expected):
            limits.append((math.nan, math.nan))
            continue
        slack = _slack(expected, actual, point)
        if tolerance:
            reach = tolerance * abs(point.expected) + slack
            limits.append((point.expected - reach, point.expected + reach))
        else:
            reach = BAND_REACH * max(spreads[max(0, i - BAND_WINDOW) : i + BAND_WINDOW + 1]) + slack
            limits.append((min(runs[i]) - reach, max(runs[i]) + reach))
    return limits


def _slack(expected: Curve, actual: Curve, point: Point) -> float:
    """What printing can have made of one number. At the same precision it prints the same."""
    old, new = (curve.precision.unit(point.expected) for curve in (expected, actual))
    if old == new:
        return 0.0
    # The shortest text of a float32 has as many digits as that number needs.
    single = _single(point.expected)
    same_single = single == _single(point.actual) and single in (point.expected, point.actual)
    return max((old + new) / 2, abs(point.actual - point.expected) if same_single else 0) + 2 * math.ulp(
        point.expected
    )


def _single(value: float) -> float:
    return array("f", [value])[0]


def _rule(expected: Curve, tolerance: float | None) -> str:
    if tolerance:
        return f"Judged by a tolerance of {tolerance:g} times the loss."
    if expected.repeats:
        return f"Judged by the band of {1 + len(expected.repeats)} reference runs."
    return "Judged by the printed digits. A tolerance, or repeated reference runs, would allow for rounding."


def _notes(aligned: Alignment, other: str) -> list[str]:
    def lacks(who: str, keys: list[Key]) -> list[str]:
        if gaps := aligned.gaps(keys):
            span = (
                f"from {aligned.name(gaps[0])} to {aligned.name(gaps[-1])}"
                if gaps[1:]
                else f"at {aligned.name(gaps[0])}"
            )
            return [f"{who} lacks {len(gaps):,} of the losses, {span}."]
        return [f"{who} logs less often, so {len(keys):,} losses were not compared."] * bool(keys)

    shifted = [f"Its steps were shifted by {aligned.shift:+}."] * bool(aligned.shift)
    shifted += [f"{aligned.superseded:,} losses of steps that came again were passed over."] * bool(
        aligned.superseded
    )
    return (
        shifted
        + lacks("It", aligned.only_expected)
        + lacks(other[0].upper() + other[1:], aligned.only_actual)
    )


def _present(curve: Curve, losses: list[float | None]) -> tuple[list[Any], list[float]]:
    known = [(place, loss) for place, loss in zip(curve.places, losses, strict=True) if loss is not None]
    return [place for place, _ in known], [loss for _, loss in known]
