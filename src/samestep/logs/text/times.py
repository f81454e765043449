"""Works out which of a line's numbers tell the time, and in what unit."""

import re
from dataclasses import replace

import numpy as np

from samestep.logs import names, tidy
from samestep.logs.model import Table
from samestep.logs.text.fields import Field

_AS_PRINTED = " as printed"
_STEP = r"(step|iter|iteration|it|batch|update)"
_PER_STEP = re.compile(
    rf"(^|_)({_STEP}_?(time|timing|t|duration|cost|latency|ms|avg)|dt|bt)(_|$)|"
    rf"(^|_)(time|timing|t|[mµu]s|s|secs?|seconds?)(_per)?_{_STEP}(_(in|avg|mean|[mµu]?s|secs?|seconds))*$"
)
_RATE = re.compile(rf"(^|_){_STEP}(e?s)?(_per)?_(s|sec|second)$")
# As in "time for 10 steps: 50 ms".
_SEVERAL = re.compile(rf"{_STEP}e?s")
_SAMPLES = re.compile(r"(tok|token|sample|img|image|example|word|seq)s?(_per)?_(s|sec|second)(_|$)")
_PASS = "forward|backward|fwd|bwd"
_OTHER_TIME = re.compile(rf"data|load|read|eta|remain|left|{_PASS}|optim|wait|epoch|val|test|device")
_BARE = re.compile(
    r"((train|training|total|wall|elapsed|used)_)*(time|elapsed|took|clock|wall|duration|t|ms|s|secs?|seconds?)(_\w+)?"
)


def tells_step_time(field: Field) -> bool:
    """Whether its name alone says that it is the time of one step."""
    words = _words(field)
    return field.role == "value" and bool(_PER_STEP.search(words)) and not _OTHER_TIME.search(words)


def add_times(table: Table, fields: dict[str, Field], warnings: list[str]) -> dict[str, str]:
    """Adds the columns of time that the fields give. Returns the name of the field behind each."""
    values = [each for each in fields.values() if each.role == "value" and table.has(each.name)]
    found = {}
    # In a table, such a name means seconds. Here the unit is the line's own.
    for i, each in enumerate(values):
        if names.plain(each.name) in names.STEP_TIME:
            values[i] = replace(each, name=each.name + _AS_PRINTED)
            table.columns[values[i].name] = table.columns.pop(each.name)
            if table.has(f"{each.name} mean"):
                table.columns[f"{values[i].name} mean"] = table.columns.pop(f"{each.name} mean")
    if rate := next((each for each in values if _SAMPLES.search(_words(each))), None):
        table.columns["throughput"], found["throughput"] = table[rate.name], rate.name
    # The wait for data is printed for one step, and so is a time beside it.
    beside_data = any(names.plain(each.name) in ("data", "data_time") for each in values)
    passes = [each for each in values if re.fullmatch(rf"({_PASS})_time", names.plain(each.name))]
    values = [each for each in values if not _OTHER_TIME.search(_words(each))]
    bare = []
    for each in values:
        if _is_step_rate(each):
            _fill(table, 1 / table[each.name])
        elif _PER_STEP.search(_words(each)) or (table.has(f"{each.name} mean") and _is_bare(each)):
            if _counts(table, each) or any(_is_shorter(table, each, part) for part in passes):
                continue
            _per_step(table, each)
        else:
            bare += [each] * _is_bare(each)
            continue
        found.setdefault("step_time", each.name)
    for each in bare:
        column = table[each.name] * (each.seconds or 1)
        if _accumulates(table, column.compressed(), each):
            if not table.has("timestamp"):
                # Such a clock may start again with each epoch. A new run keeps its own.
                ticks = column.filled(0)[known := np.flatnonzero(~np.ma.getmaskarray(column))]
                restarts = (tidy.changes(table, "step") < 0).filled(False) & (not table.has("epoch"))
                resets = (np.diff(ticks) < 0) & ~restarts[known][1:]
                column[known] = ticks + np.cumsum(np.append(0, ticks[:-1] * resets))
                table.columns["timestamp"], found["timestamp"] = column, each.name
        elif "step_time" in found or not table.has("step") or each.name == "clock":
            continue
        elif (
            not _keeps_rising(column)
            and not _SEVERAL.fullmatch(names.plain(each.name))
            and (beside_data or each.seconds == 1e-3 or _has_every_step(table))
        ):
            _per_step(table, each)
            found["step_time"] = each.name
        elif not table.has("timestamp"):
            warnings.append(
                f"{each.name!r} may be the time of one step, or of all since the line before, "
                "so it is not used. If it is one step's, call it step_time in a --pattern."
            )
    if "step_time" in found and _exceeds_clock(table):
        name = found.pop("step_time")
        warnings.append(
            f"By the timestamps, {name!r} is too long for the time of one step, so it is not used."
        )
        del table.columns["step_time"]
    return {role: name.removesuffix(_AS_PRINTED) for role, name in found.items()}


def _counts(table: Table, field: Field) -> bool:
    """Whether it is a count of steps under a name like a time's, as Composer's time/batch is."""
    values = table[field.name].compressed()
    is_whole = len(values) > 1 and not field.seconds and not (values % 1).any()
    return bool(is_whole and (np.diff(values) > 0).mean() > 0.9)


def _is_shorter(table: Table, field: Field, part: Field) -> bool:
    """Whether it is shorter than a part of a step. ESPnet's iter_time is only the wait for data."""
    own, other = (np.median(table[each.name].compressed()) * (each.seconds or 1) for each in (field, part))
    return field.seconds == part.seconds and bool(own < other)


def _exceeds_clock(table: Table) -> bool:
    """Some programs print the time of all steps since the line before, under the name of one step's."""
    steps, seconds = tidy.advances(table), tidy.changes(table, "timestamp")
    known = (steps > 1) & (seconds >= 0).filled(False) & ~np.ma.getmaskarray(table["step_time"])
    return bool(
        known.any() and np.median(table["step_time"].data[known] * steps[known] - 2 * seconds.data[known]) > 2
    )


def _keeps_rising(column: np.ma.MaskedArray) -> bool:
    """Then it may be a clock that had run for long when the log began."""
    return column.count() > 12 and bool((np.diff(column.compressed()) > 0).all())


def _has_every_step(table: Table) -> bool:
    return len(table) < 2 or bool(np.median(tidy.advances(table)[1:]) <= 1)


def _words(field: Field) -> str:
    return names.plain(f"{field.name} {field.unit}")


def _is_step_rate(field: Field) -> bool:
    """Whether it is steps per second. "step: 0.5s" and step_sec have the same words, and are the inverse."""
    if field.unit.isalpha():
        return False
    found = _RATE.search(_words(field)) or _RATE.search(names.plain(field.name))
    return bool(found and ("/" in field.name + field.unit or found[2] == "it" or found[3] or found[4]))


def _is_bare(field: Field) -> bool:
    """Whether it is a time whose name does not say of what."""
    if re.search(r"(?i)loss|lr|acc|norm", field.name):
        return False
    is_rate = bool(
        re.search(r"/s(ec)?$", field.unit) or re.search("(^|_)per_", _words(field)) or "/" in field.name
    )
    return not is_rate and bool(_BARE.fullmatch(names.plain(field.name)) or field.seconds)


def _accumulates(table: Table, seconds: np.ndarray, field: Field) -> bool:
    """Whether it grows as a clock does: in step with the steps, and not just a little on each line."""
    if len(seconds) < 3 or len(seconds) < len(table):
        return False
    moves, same_epoch = np.diff(seconds), tidy.changes(table, "epoch").filled(0)[1:] < 1
    goes_on = same_epoch & (tidy.changes(table, "step").filled(0)[1:] >= 0)
    moves = moves[goes_on] if goes_on.any() else moves
    says_so = bool(re.search("elapsed|total|wall|clock", field.name.lower()))
    grows = seconds.max() >= 1.9 * seconds.min() or says_so
    return bool((moves >= 0).mean() > 0.97 and (moves > 0).mean() > 0.3 and grows)


def _per_step(table: Table, field: Field) -> None:
    if not table.has("step_time") and table.has(mean := f"{field.name} mean"):
        table.columns["mean_step_time"] = table[mean] * (field.seconds or 1)
    _fill(table, table[field.name] / (1 / (field.seconds or 1)))


def _fill(table: Table, seconds: np.ma.MaskedArray) -> None:
    """A bar changes between it/s and s/it, so that each has some of the rows."""
    known, merged = ~np.ma.getmaskarray(table["step_time"]), seconds.copy()
    merged[known] = table["step_time"][known]
    table.columns["step_time"] = merged
