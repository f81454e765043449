"""Judges two loss curves, of which at least one comes from a log."""

import math
import statistics
from array import array
from dataclasses import dataclass

from samestep.config.cases import Numerics
from samestep.records.models import Record
from samestep.verify.alignment import Alignment, Curve, Key, Point, align
from samestep.verify.models import Finding, Reason, gravest, unknown

MIN_SHARED_LOSSES = 2
# The band reaches so many times the runs' widest spread nearby beyond their highest and their lowest loss.
BAND_REACH = 3
BAND_WINDOW = 10
_VAGUE = 0.1

Limits = list[tuple[float, float]]


def compare_records(
    expected: Record, actual: Record, other: str, tolerance: float | None, demand: Numerics, shift: int | None
) -> Finding:
    """Each of the actual side's logs is compared, and the gravest finding counts."""
    old, new = Curve.of(expected), Curve.of(actual)

    def against(curve: Curve) -> Finding:
        runs = (new, *new.repeated())
        return gravest(compare(curve, each, align(curve, each, shift), other, tolerance) for each in runs)

    found = against(old)
    # A band allows for the spread of the expected logs. A tolerance, or identity, must hold for each.
    for_each = found.agrees if tolerance else found.verdict == demand == "identical"
    if for_each and any(against(repeat).verdict == "diverged" for repeat in old.repeated()):
        summary = f"agrees with the first log of {other}, but not with all: those logs differ too much"
        return unknown("nondeterministic", summary, _rule(old, tolerance))
    return found


def compare(
    expected: Curve, actual: Curve, aligned: Alignment, other: str, tolerance: float | None
) -> Finding:
    """Judges by the tolerance if there is one, or else by the band of repeats, or else by equality."""
    points, rule = aligned.points, _rule(expected, tolerance)
    finite = [point for point in points if math.isfinite(point.expected) and math.isfinite(point.actual)]
    largest = max((point.relative for point in finite), default=None)
    limits = bounds(expected, actual, aligned, tolerance)
    found = _divergence(expected, aligned, limits, other, tolerance) or _doubt(
        expected, actual, aligned, limits, other, tolerance
    )
    if not found and all(
        abs(each.actual - each.expected) <= _slack(expected, actual, each) for each in points
    ):
        summary = f"is identical to {other} in {len(points):,} losses, as printed"
        found = Finding(verdict="identical", reason="as_printed", summary=summary)
    elif not found:
        summary = f"is equivalent to {other}: {len(points):,} losses within {largest:.1e}"
        reason: Reason = "within_tolerance" if tolerance else "within_band"
        found = Finding(verdict="equivalent", reason=reason, summary=summary, details=[rule])
    details = found.details + _notes(aligned, other)
    return found.model_copy(update={"largest_difference": largest, "details": details})


def _divergence(
    expected: Curve, aligned: Alignment, limits: Limits, other: str, tolerance: float | None
) -> Finding | None:
    for point, (low, high) in zip(aligned.points, limits, strict=True):
        if math.isfinite(point.expected) and not low <= point.actual <= high:
            place = aligned.name(point.key)
            if (
                expected.repeats
                and not tolerance
                and all(each[point.index] is None for each in expected.repeats)
            ):
                return unknown("steps_missing", f"cannot be judged: no repeat of {other} has {place}")
            off = "" if math.isnan(point.relative) else f" (off by {point.relative:.1e})"
            return Finding(
                verdict="diverged",
                reason="losses_differ",
                step=None if aligned.parts == (0,) else int(point.key[-1]),
                summary=f"diverged from {other} at {place}",
                details=[
                    f"Loss is {point.actual!r}, not {point.expected!r}{off}.",
                    _rule(expected, tolerance),
                ],
            )
    if bad := aligned.not_finite[0]:
        return unknown("not_finite", f"cannot be judged: {other} is not finite at {aligned.name(bad)}")
    if bad := aligned.not_finite[1]:
        summary = f"diverged from {other}: it is not finite at {aligned.name(bad)}"
        return Finding(verdict="diverged", reason="not_finite", summary=summary)
    return None


def _doubt(
    expected: Curve, actual: Curve, aligned: Alignment, limits: Limits, other: str, tolerance: float | None
) -> Finding | None:
    """Why finding no divergence does not show that there is none."""
    points, rule = aligned.points, _rule(expected, tolerance)
    if not expected.losses or not actual.losses:
        return unknown(
            "too_short", f"cannot be judged: {'it' if expected.losses else other} has no training loss"
        )
    if aligned.parts is None:
        return unknown("steps_missing", f"cannot be aligned with {other}: they count different things")
    if aligned.superseded >= max(len(points), 3):
        return unknown("steps_missing", f"cannot be aligned with {other}: most steps have several losses")
    if len(points) < MIN_SHARED_LOSSES:
        return unknown("too_short", f"has a loss at fewer than {MIN_SHARED_LOSSES} of the steps of {other}")
    if aligned.gaps(aligned.only_expected) or aligned.gaps(aligned.only_actual):
        summary = f"agrees with {other} in {len(points):,} losses, but steps are missing"
        return unknown("steps_missing", summary, rule)
    size = statistics.median(abs(point.expected) for point in points)
    if not tolerance and statistics.median(high - low for low, high in limits) > 2 * _VAGUE * size:
        return unknown("too_noisy", f"cannot be told from {other}: a tenth of the loss would not show", rule)
    return None


@dataclass(frozen=True)
class Compared:
    """A candidate, as a plot needs it."""

    name: str
    expected: Curve
    actual: Curve
    aligned: Alignment
    tolerance: float | None


def bounds(expected: Curve, actual: Curve, aligned: Alignment, tolerance: float | None) -> Limits:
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
    """How far apart two logs can print the same loss. That is zero if they print with the same precision."""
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
        return [f"{who} logs less often, so {len(keys):,} losses were not compared."] if keys else []

    notes = [f"Its steps were shifted by {aligned.shift:+}."] if aligned.shift else []
    if aligned.superseded:
        notes.append(f"{aligned.superseded:,} losses of steps that came again were passed over.")
    return (
        notes + lacks("It", aligned.only_expected) + lacks(other[0].upper() + other[1:], aligned.only_actual)
    )
