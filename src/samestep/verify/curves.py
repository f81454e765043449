"""Judges two loss curves, of which at least one comes from a log."""

import math
import statistics
from array import array
from functools import cached_property

from samestep.config.cases import Numerics
from samestep.records.models import Record
from samestep.verify.alignment import Curve, Point, align
from samestep.verify.models import Finding, diverged, equivalent, gravest, identical, unknown

MIN_SHARED_LOSSES = 2
# The band extends beyond the runs' highest and lowest loss by this many times their widest spread nearby.
BAND_REACH = 3
BAND_WINDOW = 10
_VAGUE = 0.1


def compare_records(
    expected: Record, actual: Record, other: str, tolerance: float | None, demand: Numerics, shift: int | None
) -> Finding:
    """Each of the actual side's logs is compared, and the gravest finding counts."""
    old, new = Curve.of(expected), Curve.of(actual)

    def against(curve: Curve) -> Finding:
        runs = (new, *new.repeated())
        return gravest(Compared(curve, each, tolerance, shift).judge(other) for each in runs)

    found = against(old)
    # A band allows for the spread of the expected logs. A tolerance, or identity, must hold for each.
    for_each = found.agrees if tolerance else found.verdict == demand == "identical"
    if for_each and any(against(repeat).verdict == "diverged" for repeat in old.repeated()):
        summary = f"agrees with the first log of {other}, but not with all: those logs differ too much"
        return unknown("nondeterministic", summary, _rule(old, tolerance))
    return found


class Compared:
    """Two curves, judged by the tolerance if there is one, else by the band of repeats, else by equality."""

    def __init__(self, expected: Curve, actual: Curve, tolerance: float | None, shift: int | None) -> None:
        self._expected, self._actual, self._tolerance = expected, actual, tolerance
        self._rule = _rule(expected, tolerance)
        self.aligned = align(expected, actual, shift)
        self.points = self.aligned.points

    def judge(self, other: str) -> Finding:
        finite = [each for each in self.points if math.isfinite(each.expected) and math.isfinite(each.actual)]
        largest = max((point.relative for point in finite), default=None)
        found = self._divergence(other) or self._doubt(other) or self._agreement(other, largest)
        details = found.details + self._notes(other)
        return found.model_copy(update={"largest_difference": largest, "details": details})

    @cached_property
    def limits(self) -> list[tuple[float, float]]:
        """The lowest and the highest loss that passes, at each point."""
        runs = [[point.expected, *self._repeats_at(point)] for point in self.points]
        runs = [list(filter(math.isfinite, losses)) for losses in runs]
        spreads, limits = [max(losses, default=0) - min(losses, default=0) for losses in runs], []
        for i, point in enumerate(self.points):
            if not math.isfinite(point.expected):
                limits.append((math.nan, math.nan))
            elif self._tolerance:
                reach = self._tolerance * abs(point.expected) + self._slack(point)
                limits.append((point.expected - reach, point.expected + reach))
            else:
                nearby = spreads[max(0, i - BAND_WINDOW) : i + BAND_WINDOW + 1]
                reach = BAND_REACH * max(nearby) + self._slack(point)
                limits.append((min(runs[i]) - reach, max(runs[i]) + reach))
        return limits

    def outside(self) -> list[Point]:
        """The points that are not within their limits."""
        pairs = zip(self.points, self.limits, strict=True)
        return [point for point, (low, high) in pairs if not low <= point.actual <= high]

    def _divergence(self, other: str) -> Finding | None:
        aligned = self.aligned
        if point := next((each for each in self.outside() if math.isfinite(each.expected)), None):
            place = aligned.name(point.key)
            if self._expected.repeats and not self._tolerance and not self._repeats_at(point):
                return unknown("steps_missing", f"cannot be judged: no repeat of {other} has {place}")
            off = "" if math.isnan(point.relative) else f" (off by {point.relative:.1e})"
            loss = f"Loss is {point.actual!r}, not {point.expected!r}{off}."
            step = None if aligned.parts == (0,) else int(point.key[-1])
            return diverged("losses_differ", f"diverged from {other} at {place}", loss, self._rule, step=step)
        if bad := aligned.not_finite[0]:
            return unknown("not_finite", f"cannot be judged: {other} is not finite at {aligned.name(bad)}")
        if bad := aligned.not_finite[1]:
            return diverged("not_finite", f"diverged from {other}: it is not finite at {aligned.name(bad)}")
        return None

    def _doubt(self, other: str) -> Finding | None:
        """An inconclusive finding, if the curves hold too little to rule out a divergence."""
        aligned, count = self.aligned, len(self.points)
        if not self._expected.losses or not self._actual.losses:
            who = "it" if self._expected.losses else other
            return unknown("too_short", f"cannot be judged: {who} has no training loss")
        if aligned.parts is None:
            return unknown("steps_missing", f"cannot be aligned with {other}: they count different things")
        if aligned.superseded >= max(count, 3):
            return unknown("steps_missing", f"cannot be aligned with {other}: most steps have several losses")
        if count < MIN_SHARED_LOSSES:
            summary = f"has a loss at fewer than {MIN_SHARED_LOSSES} of the steps of {other}"
            return unknown("too_short", summary)
        if aligned.gaps(aligned.only_expected) or aligned.gaps(aligned.only_actual):
            summary = f"agrees with {other} in {count:,} losses, but steps are missing"
            return unknown("steps_missing", summary, self._rule)
        size = statistics.median(abs(point.expected) for point in self.points)
        width = statistics.median(high - low for low, high in self.limits)
        if not self._tolerance and width > 2 * _VAGUE * size:
            summary = f"cannot be told from {other}: a tenth of the loss would not show"
            return unknown("too_noisy", summary, self._rule)
        return None

    def _agreement(self, other: str, largest: float | None) -> Finding:
        losses = f"{len(self.points):,} losses"
        if all(abs(each.actual - each.expected) <= self._slack(each) for each in self.points):
            return identical("as_printed", f"is identical to {other} in {losses}, as printed")
        summary = f"is equivalent to {other}: {losses} within {largest:.1e}"
        return equivalent("within_tolerance" if self._tolerance else "within_band", summary, self._rule)

    def _notes(self, other: str) -> list[str]:
        aligned = self.aligned
        notes = [f"Its steps were shifted by {aligned.shift:+}."] if aligned.shift else []
        if aligned.superseded:
            notes.append(f"{aligned.superseded:,} losses of steps that came again were passed over.")
        subject = other[:1].upper() + other[1:]
        for who, keys in (("It", aligned.only_expected), (subject, aligned.only_actual)):
            if gaps := aligned.gaps(keys):
                first, last = aligned.name(gaps[0]), aligned.name(gaps[-1])
                span = f"from {first} to {last}" if gaps[1:] else f"at {first}"
                notes.append(f"{who} lacks {len(gaps):,} of the losses, {span}.")
            elif keys:
                notes.append(f"{who} logs less often, so {len(keys):,} losses were not compared.")
        return notes

    def _repeats_at(self, point: Point) -> list[float]:
        return [loss for each in self._expected.repeats if (loss := each[point.index]) is not None]

    def _slack(self, point: Point) -> float:
        """How far apart two logs can print the same loss. It is zero if they have the same precision."""
        old, new = (curve.precision.unit(point.expected) for curve in (self._expected, self._actual))
        if old == new:
            return 0.0
        # The shortest text of a float32 has as many digits as that number needs.
        single, actual_single = array("f", [point.expected, point.actual])
        same_single = single == actual_single and single in (point.expected, point.actual)
        apart = abs(point.actual - point.expected) if same_single else 0
        return max((old + new) / 2, apart) + 2 * math.ulp(point.expected)


def _rule(expected: Curve, tolerance: float | None) -> str:
    if tolerance:
        return f"Judged by a tolerance of {tolerance:g} times the loss."
    if expected.repeats:
        return f"Judged by the band of {1 + len(expected.repeats)} reference runs."
    return "Judged by the printed digits. A tolerance, or repeated reference runs, would allow for rounding."
