"""Judges two loss curves, of which at least one comes from a log."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from samestep.config.cases import Numerics
from samestep.logs.terms import Precision
from samestep.records.log_losses import NUMBERS, Loss, label, paired_names, unpaired
from samestep.records.models import Record
from samestep.verify.alignment import Curve, Floats, Keys, Point, align
from samestep.verify.models import Finding, diverged, equivalent, gravest, identical, unknown

MIN_SHARED_LOSSES = 2
# The band extends beyond the runs' highest and lowest loss by this many times their widest spread nearby.
BAND_REACH = 3
BAND_WINDOW = 10
_VAGUE = 0.1


@dataclass(frozen=True)
class Columns:
    """What two records hold, paired by name."""

    main: tuple[Curve, Curve]
    names: tuple[str, ...] = ()
    """What each log calls its main loss. Empty if the user chose that, and so nothing else counts."""
    further: dict[Loss, tuple[Curve, Curve]] = field(default_factory=dict)
    alone: tuple[Sequence[Loss], ...] = ((), ())
    """For each record, the losses that the other lacks."""

    @classmethod
    def of(cls, *records: Record) -> Self:
        main = Curve.of(records[0]), Curve.of(records[1])
        if any(each.log and not each.log.loss_name for each in records):
            return cls(main)
        old, new = map(_by_name, records, main)
        pairs, firsts = paired_names([*old], [*new]), (next(iter(old)), next(iter(new)))
        ours, theirs = pairs.pop(0) if pairs and pairs[0][0][0] == "training" else firsts
        paired = [(ours, theirs), *pairs]
        alone = unpaired(old, [a for a, _ in paired]), unpaired(new, [b for _, b in paired])
        further = {a: (old[a], new[b]) for a, b in pairs}
        return cls((old[ours], new[theirs]), (ours[1], theirs[1]), further, alone)


def _by_name(record: Record, main: Curve) -> dict[Loss, Curve]:
    name, further = (record.log.loss_name, record.log.further) if record.log else (None, [])
    others = {(each.part, each.name): Curve.logged(each, each.losses) for each in further if each.losses}
    return {("training", name or "loss"): main} | others


def compare_records(
    expected: Record, actual: Record, other: str, tolerance: float | None, demand: Numerics, shift: int | None
) -> Finding:
    """Each of the actual side's logs is compared, and the gravest finding counts."""
    columns = Columns.of(expected, actual)
    old, new = columns.main

    def against(curve: Curve) -> Finding:
        runs = (new, *new.repeated())
        return gravest(Compared(curve, each, tolerance, shift).judge(other) for each in runs)

    found = against(old)
    # A band allows for the spread of the expected logs. A tolerance, or identity, must hold for each.
    for_each = found.agrees if tolerance else found.verdict == demand == "identical"
    if for_each and any(against(repeat).verdict == "diverged" for repeat in old.repeated()):
        summary = f"agrees with the first log of {other}, but not with all: those logs differ too much"
        return unknown("nondeterministic", summary, _rule(old, tolerance))
    if not (columns.further or any(columns.alone)):
        return found
    return _with_further(found, columns, other, tolerance, align(old, new, shift).shift)


def _with_further(
    main: Finding, columns: Columns, other: str, tolerance: float | None, shift: int
) -> Finding:
    """Adds the logs' other columns to the finding on the main loss. All of them must agree for a pass."""
    losses, differing = {columns.names[0]: main}, []
    for column, (old, new) in columns.further.items():
        runs = (_in_order(old, run) for run in (new, *new.repeated()))
        found = gravest(_of_further(*pair, column, other, tolerance, shift) for pair in runs)
        if column[0] != NUMBERS:
            losses[label(column)] = found
        elif found.verdict == "diverged":
            differing.append(column[1])
    findings = [
        each
        if each is main and main.agrees
        else each.model_copy(update={"summary": f"{each.summary}, in {name}"})
        for name, each in losses.items()
    ]
    lacking, extra = (", ".join(map(label, own)) for own in columns.alone)
    doubts = {
        f"lacks {lacking}, which {other} has": lacking,
        f"has {extra}, which {other} lacks": extra,
        f"differs from {other} in {', '.join(differing)}, which may or may not be a loss": differing,
    }
    findings += [unknown("loss_unjudged", summary) for summary, names in doubts.items() if names]
    found, agreed = gravest(findings), [name for name, each in losses.items() if each.agrees]
    notes = [f"It also {each.summary}." for each in findings if not each.agrees and each is not found]
    if agreed and (agreed[1:] or not found.agrees):
        notes.append(f"The logs agree in {', '.join(agreed)}.")
    if main.agrees and found.verdict == "inconclusive":
        flags = shlex.join(word for name in dict.fromkeys(columns.names) for word in ("--loss", name))
        notes.append(f"To judge only {columns.names[0]}, give {flags}, or `log_loss` in a suite.")
    known = [each.largest_difference for each in findings if each.largest_difference is not None]
    return found.model_copy(
        update={"details": found.details + notes, "largest_difference": max(known, default=None)}
    )


def _of_further(
    old: Curve, new: Curve, column: Loss, other: str, tolerance: float | None, shift: int
) -> Finding:
    # Validation may count steps in another way than training does.
    shifted = (Compared(old, new, tolerance, by, column[0]) for by in dict.fromkeys([shift, 0]))
    best = max(shifted, key=lambda each: len(each.aligned.keys))
    found = best.judge(other)
    is_apart = found.verdict != "diverged" and not len(best.aligned.keys)
    return unknown("too_short", f"shares no step with {other}") if is_apart else found


def _in_order(old: Curve, new: Curve) -> tuple[Curve, Curve]:
    """An evaluation prints many losses at one training step. If both logs do so alike, each counts."""
    repeated = (np.nan_to_num(np.diff(old.places, axis=0)) == 0).all(axis=1).any()
    if repeated and np.array_equal(old.places, new.places, equal_nan=True):
        return replace(old, places=old.places * np.nan), replace(new, places=new.places * np.nan)
    return old, new


class Compared:
    """Two curves, judged by the tolerance if there is one, else by the band of repeats, else by equality."""

    def __init__(
        self, expected: Curve, actual: Curve, tolerance: float | None, shift: int | None, part: str = ""
    ) -> None:
        """`part` is that of a further loss, and empty for the main one."""
        self._expected, self._actual, self._tolerance, self._part = expected, actual, tolerance, part
        self._rule = _rule(expected, tolerance)
        self.aligned = align(expected, actual, shift)

    @np.errstate(all="ignore")
    def judge(self, other: str) -> Finding:
        old, new = self.aligned.expected, self.aligned.actual
        size = np.maximum(np.abs(old), np.abs(new))
        relative = np.where(size == 0, 0, np.abs(new / size - old / size))[np.isfinite(size)]
        largest = float(relative.max()) if len(relative) else None
        found = self._divergence(other) or self._doubt(other) or self._agreement(other, largest)
        flag = self._shared_steps() if found.reason == "steps_missing" else []
        details = [*found.details, *self._notes(other), *flag]
        return found.model_copy(update={"largest_difference": largest, "details": details})

    @cached_property
    @np.errstate(all="ignore")
    def limits(self) -> Floats:
        """A row for each point: the lowest and the highest loss that passes."""
        low = high = old = self.aligned.expected
        reach = self._slack + (self._tolerance or 0) * np.abs(old)
        if self._expected.repeats and not self._tolerance and len(old):
            runs = np.array(
                [old, *(each[self.aligned.indices].filled(np.nan) for each in self._expected.repeats)]
            )
            runs[~np.isfinite(runs)] = np.nan
            low, high = np.fmin.reduce(runs), np.fmax.reduce(runs)
            spreads = np.pad(np.fmax(high - low, 0), BAND_WINDOW)
            reach += BAND_REACH * sliding_window_view(spreads, 2 * BAND_WINDOW + 1).max(axis=1)
        return np.where(np.isfinite(old), [low - reach, high + reach], np.nan).T

    def outside(self) -> list[Point]:
        """The points that are not within their limits."""
        return [self.aligned.point(int(i)) for i in np.flatnonzero(~self._inside())]

    def _inside(self) -> NDArray[np.bool_]:
        low, high = self.limits.T
        inside: NDArray[np.bool_] = (low <= self.aligned.actual) & (self.aligned.actual <= high)
        return inside

    def _divergence(self, other: str) -> Finding | None:
        aligned = self.aligned
        if len(wrong := np.flatnonzero(~self._inside() & np.isfinite(aligned.expected))):
            point, repeats = aligned.point(int(wrong[0])), self._expected.repeats
            place, index = aligned.name(point.key), aligned.indices[wrong[0]]
            if repeats and not self._tolerance and all(each[index] is np.ma.masked for each in repeats):
                return unknown("steps_missing", f"cannot be judged: no repeat of {other} has {place}")
            off = "" if math.isnan(point.relative) else f" (off by {point.relative:.1e})"
            loss = f"Loss is {point.actual!r}, not {point.expected!r}{off}."
            step = None if aligned.parts == (0,) else int(point.key.imag)
            return diverged("losses_differ", f"diverged from {other} at {place}", loss, self._rule, step=step)
        if (bad := aligned.not_finite[0]) is not None:
            return unknown("not_finite", f"cannot be judged: {other} is not finite at {aligned.name(bad)}")
        if (bad := aligned.not_finite[1]) is not None:
            return diverged("not_finite", f"diverged from {other}: it is not finite at {aligned.name(bad)}")
        return None

    def _doubt(self, other: str) -> Finding | None:
        """An inconclusive finding, if the curves hold too little to rule out a divergence."""
        aligned, count = self.aligned, len(self.aligned.keys)
        if not len(self._expected.losses) or not len(self._actual.losses):
            who = "it" if len(self._expected.losses) else other
            return unknown("too_short", f"cannot be judged: {who} has no training loss")
        if aligned.parts is None:
            return unknown("steps_missing", f"cannot be aligned with {other}: they count different things")
        if aligned.superseded >= max(count, 3):
            return unknown("steps_missing", f"cannot be aligned with {other}: most steps have several losses")
        if count < MIN_SHARED_LOSSES and not self._part:
            summary = f"has a loss at fewer than {MIN_SHARED_LOSSES} of the steps of {other}"
            return unknown("too_short", summary)
        if any(map(len, self._gaps)):
            summary = f"agrees with {other} in {count:,} loss{'es' * (count > 1)}, but steps are missing"
            return unknown("steps_missing", summary, self._rule)
        size, width = np.median(np.abs(aligned.expected)), np.median(np.diff(self.limits))
        if not self._tolerance and width > 2 * _VAGUE * size:
            summary = f"cannot be told from {other}: a tenth of the loss would not show"
            return unknown("too_noisy", summary, self._rule)
        return None

    def _agreement(self, other: str, largest: float | None) -> Finding:
        losses = f"{len(self.aligned.keys):,} losses"
        if (np.abs(self.aligned.actual - self.aligned.expected) <= self._slack).all():
            return identical("as_printed", f"is identical to {other} in {losses}, as printed")
        summary = f"is equivalent to {other}: {losses} within {largest:.1e}"
        return equivalent("within_tolerance" if self._tolerance else "within_band", summary, self._rule)

    def _notes(self, other: str) -> list[str]:
        aligned = self.aligned
        notes = [f"Its steps were shifted by {aligned.shift:+}."] if aligned.shift else []
        if aligned.superseded:
            notes.append("Where a step came again, as after a restart, its last loss counts.")
        for who, gaps in zip(("It", other[:1].upper() + other[1:]), self._gaps, strict=True):
            if len(gaps):
                first, last = aligned.name(gaps[0]), aligned.name(gaps[-1])
                span = f"from {first} to {last}" if len(gaps) > 1 else f"at {first}"
                notes.append(f"{who} lacks {len(gaps):,} of the losses, {span}.")
        return notes

    def _shared_steps(self) -> list[str]:
        """The flag that asks only for the steps that both have, if those are one stretch."""
        steps, gaps = self.aligned.keys.imag, np.concatenate(self._gaps).imag
        if self._part or self.aligned.parts != (1,) or not (len(steps) and len(gaps)):
            return []
        if ((steps[0] < gaps) & (gaps < steps[-1])).any():
            return []
        key = "" if (gaps < steps[0]).any() else ", or `steps` in a suite"
        return [f"To judge only the steps that both have, give --steps {steps[0]:.0f}:{steps[-1]:.0f}{key}."]

    @cached_property
    def _gaps(self) -> list[Keys]:
        """The steps that the actual curve lacks, and those that the expected one lacks.

        Any log only samples its training, so the intervals may differ. But each validation counts.
        """
        lacking = [self.aligned.only_expected, self.aligned.only_actual]
        return lacking if self._part == "validation" else [*map(self.aligned.gaps, lacking)]

    @cached_property
    @np.errstate(all="ignore")
    def _slack(self) -> Floats:
        """How far apart two logs can print the same loss. It is zero if they have the same precision."""
        expected, actual = self.aligned.expected, self.aligned.actual
        old, new = (_units(curve.precision, expected) for curve in (self._expected, self._actual))
        # The shortest text of a float32 has as many digits as that number needs.
        single = expected.astype(np.float32)
        same_single = (single == actual.astype(np.float32)) & ((single == expected) | (single == actual))
        apart = np.where(same_single, np.abs(actual - expected), 0)
        return np.where(old == new, 0, np.maximum((old + new) / 2, apart) + 2 * np.spacing(np.abs(expected)))


def _units(precision: Precision, losses: Floats) -> Floats:
    """The value of the last printed digit of each loss, such as 0.01 for 2.50."""
    magnitudes = np.where(losses == 0, -300, np.floor(np.log10(np.abs(losses))))
    units: Floats = 10.0 ** np.minimum(
        300, np.maximum(-precision.decimals, magnitudes + 1 - precision.digits)
    )
    return units


def _rule(expected: Curve, tolerance: float | None) -> str:
    if tolerance:
        return f"Judged by a tolerance of {tolerance:g} times the loss."
    if expected.repeats:
        return f"Judged by the band of {1 + len(expected.repeats)} reference runs."
    return "Judged by the printed digits. A tolerance, or repeated reference runs, would allow for rounding."
