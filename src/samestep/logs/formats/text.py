"""Any text in which a line with a loss repeats. It is tried after the named formats."""

import re
import shlex

import numpy as np

from samestep.logs import names, tidy
from samestep.logs.collector import Collector
from samestep.logs.kinds import Document
from samestep.logs.model import Table
from samestep.logs.shapes import SLOT
from samestep.logs.source import Source
from samestep.logs.text import places, times
from samestep.logs.text.blocks import JOINT
from samestep.logs.text.kinds_of_line import Kind, kinds_in
from samestep.logs.text.layouts import STAND_IN
from samestep.logs.text.pinning import pattern_for

_WORDS = {"step_time": "time of a step", "timestamp": "clock", "throughput": "rate"}


def _read(source: Source, out: Collector) -> None:
    kinds = kinds_in(source, out)
    main, validation = _training_kind(kinds), _validation_kind(kinds)
    # A log may begin with its settings or its source code, where a loss is always set to the same number.
    if validation and (not main or _is_setting(main)):
        _read_validation(validation, source, out)
    elif main:
        _read_training(main, kinds, source, out)


def _read_validation(main: Kind, source: Source, out: Collector) -> None:
    loss = names.losses(main.layout.named("loss"))[0]
    chosen = _counters(main, loss, source) | {"loss": loss}
    table = _placed(main, chosen)
    if clock := times.add_times(table, main.fields, []).get("timestamp"):
        chosen["timestamp"] = clock
    _add(table, main, "validation", out)
    out.reading = _described(main, chosen, table)


def _read_training(main: Kind, kinds: list[Kind], source: Source, out: Collector) -> None:
    loss = names.losses(main.losses)[0]
    chosen = _counters(main, loss, source) | {"loss": loss}
    _refuse_rivals(main, chosen, kinds, source)
    others = [kind for kind in kinds if kind is not main]
    table = _training_rows(main, chosen, others, out)
    _borrow_step_time(table, main, others)
    chosen |= times.add_times(table, main.fields, out.warnings)
    if tidy.counts_by_epoch(table) and table.has(total := f"{chosen.get('step')} total"):
        table.columns[names.EPOCH_LENGTH], chosen[names.EPOCH_LENGTH] = table[total], total
    _add(table, main, "training", out)
    for kind in others:
        if kind.losses or kind.layout.named("loss", "value", validation=True):
            _add_beside(kind, main, chosen, table, out)
    out.loss_name, out.reading = loss, _described(main, chosen, table)


def _training_kind(kinds: list[Kind]) -> Kind | None:
    """The commonest with a training loss, but steps go before epochs, and both before summaries."""
    able = [kind for kind in kinds if kind.losses and (len(kind.table) > 1 or kind.layout.named("step"))]
    able = [kind for kind in able if not kind.losses[0].endswith(STAND_IN)] or able
    most = max((len(kind.table) for kind in able), default=0)
    able = [kind for kind in able if 2 * len(kind.table) >= most]
    return max(able, key=lambda kind: (_has_steps(kind), not _is_aside(kind), len(kind.table)), default=None)


def _validation_kind(kinds: list[Kind]) -> Kind | None:
    """The commonest that has only validation losses, and a step or an epoch."""
    able = [kind for kind in kinds if kind.layout.named("loss") and not kind.losses and len(kind.table) > 1]
    able = [kind for kind in able if kind.layout.named("step", "epoch") and not _is_setting(kind)]
    return max(able, key=lambda kind: len(kind.table), default=None)


def _is_setting(kind: Kind) -> bool:
    named = (*kind.counters, kind.layout.named("loss")[0])
    return all(len(np.unique(kind.table[name].compressed())) == 1 for name in named)


def _has_steps(kind: Kind) -> bool:
    return bool(kind.layout.named("step", "counter"))


def _is_aside(kind: Kind) -> bool:
    """Whether it is an epoch's summary or an evaluation, if other lines have a training loss too."""
    return kind.layout.sums_up or bool(kind.layout.named("loss", validation=True))


def _counters(kind: Kind, loss: str, source: Source) -> dict[str, str]:
    try:
        return places.counters_of(kind)
    except places.Ambiguous as both:
        readings = [(kind, {"step": name, "loss": loss}) for name in both.args]
        raise _two_readings("Either of two numbers could be the step", readings, source) from None


def _refuse_rivals(main: Kind, chosen: dict[str, str], kinds: list[Kind], source: Source) -> None:
    at = [each.name for each in main.layout.fields].index(chosen["loss"])
    has_comma = re.match(rf",{SLOT}(?!,{SLOT})", SLOT.join(main.example.shape.split(SLOT)[at + 1 :]))
    if has_comma and all(text.isdecimal() for text in main.example.texts[0, at : at + 2]):
        raise source.error(
            f"line {main.example.lines[0]} seems to have a decimal comma in its loss. Use points."
        )
    values = main.table[chosen["loss"]].compressed()
    rises = np.diff(values)
    counts_up = len(rises) > 1 and rises[0] > 0 and (rises == rises[0]).mean() > 0.6
    # As in "Loss of client 3: 2.5".
    labels_next = re.fullmatch(r" *(:|=|is) *", main.example.shape.split(SLOT)[at + 1])
    if (counts_up or labels_next) and not (values % 1).any():
        raise source.error(
            f"line {main.example.lines[0]} has a number called {chosen['loss']!r}, but it seems to be a "
            r"counter. Say where the loss is, as in --pattern '(?P<step>\d+): (?P<loss>\S+)'."
        )
    if (twin := f"{chosen['loss']} 2") in main.losses:
        readings = [(main, chosen), (main, chosen | {"loss": twin})]
        raise _two_readings("Two numbers on a line are called the loss", readings, source)
    for kind in kinds:
        alike = _has_steps(kind) == _has_steps(main) and _is_aside(kind) == _is_aside(main)
        if not (kind.losses and alike and 2 * len(kind.table) > len(main.table) > 2):
            continue
        # A bar that repeats the losses of printed lines, or the reverse, is no other reading.
        repeats = np.isin(kind.table[kind.losses[0]].data, main.table[chosen["loss"]].data).mean() >= 0.5
        if kind.counters != main.counters and not repeats:
            other = _counters(kind, kind.losses[0], source) | {"loss": kind.losses[0]}
            raise _two_readings(
                "Two kinds of line could be the steps", [(main, chosen), (kind, other)], source
            )


def _two_readings(cause: str, readings: list[tuple[Kind, dict[str, str]]], source: Source) -> Exception:
    choices = (
        f"--pattern {pattern_for(kind, how)} (as on line {kind.example.lines[0]})" for kind, how in readings
    )
    return source.error(f"can be read in two ways. {cause}. Choose one: {' or '.join(choices)}.")


def _placed(kind: Kind, chosen: dict[str, str]) -> Table:
    table = Table(dict(kind.table.columns))
    # A counter with the name of a core column may have been passed over.
    if chosen.get("step") != "step" and "step" in table.columns:
        table.columns["own step"] = table.columns.pop("step")
    for role in ("step", "epoch", "rank", "timestamp"):
        if chosen.get(role) in table.columns:
            table.columns[role] = table[chosen[role]]
    return table


def _training_rows(main: Kind, chosen: dict[str, str], others: list[Kind], out: Collector) -> Table:
    table, counter = _placed(main, chosen), chosen.get("step", "")
    if counter and main.layout.bar != "epochs":
        table = _without_other_loops(table, f"{counter} total", out)
    if not table.has("epoch"):
        table.columns |= places.from_headings(table, "epoch", others)
    if main.layout.bar == "epochs" and (bars := main.layout.named("counter")):
        table.columns.pop("step", None)
        chosen.pop("step", None)
        return places.finished_bars(table, bars[0])
    if not counter:
        table.columns |= places.from_headings(table, "step", others)
        return table
    epochs = places.counted_epochs(table["step"].data, table[f"{counter} total"])
    if not table.has("epoch") and epochs is not None:
        table.columns["epoch"] = epochs
    if main.layout.bar and main.fields[counter].role == "counter":
        return places.shown_steps(table, chosen["loss"])
    return table


def _borrow_step_time(table: Table, main: Kind, others: list[Kind]) -> None:
    """Takes the step time from another kind of line, if that one alternates with the records."""
    if any(map(times.tells_step_time, main.fields.values())):
        return
    for kind in (kind for kind in others if not kind.layout.named("loss")):
        own = [each for each in kind.fields.values() if times.tells_step_time(each) and not each.validation]
        rows = np.searchsorted(table["line"].data, kind.table["line"].data)
        rows = rows - (rows[0] > 0)
        if own and len(rows) >= max(2, len(table) - 1) and (rows == np.arange(len(rows))).all():
            column = np.ma.MaskedArray(np.zeros(len(table)), True)
            column[: len(rows)] = kind.table[own[0].name][: len(table)]
            table.columns[own[0].name], main.fields[own[0].name] = column, own[0]
            return


def _without_other_loops(table: Table, total: str, out: Collector) -> Table:
    """An evaluation may print just as training does. Then its lines count up to another total."""
    totals = table[total].filled(0)
    other = np.abs(totals - totals[0]) > 0.25 * totals[0]
    # A total that changes for good, with the step going on, is a longer run.
    if not other.any() or table["step"][other.argmax()] > table["step"][other.argmax() - 1]:
        return table
    if totals[other].max() > totals[0]:
        other = totals < 0.75 * totals.max()
    first, end = int(table["line"][other.argmax()]), totals[other][0]
    out.warnings.append(
        f"A loop that counts to {end:g}, first on line {first}, was left out: it may be an evaluation."
    )
    return table.take(~other)


def _add_beside(kind: Kind, main: Kind, chosen: dict[str, str], training: Table, out: Collector) -> None:
    """Adds lines that are not the usual training line: further losses, averages or validation."""
    is_lone = not kind.counters and len(kind.table) == 1
    is_listing = JOINT in kind.example.shape and not kind.layout.named("loss")
    if not len(training) or ((is_lone or is_listing) and kind.table["line"][-1] < main.first_line):
        return  # Settings.
    if JOINT in main.example.shape and _lacks_heading(kind, main):
        out.warnings.append(
            f"The {kind.losses[0]} near line {kind.first_line} lacks a step, and counts as an average."
        )
    same = kind.counters == main.counters and bool(kind.losses)
    own = {role: name for role in ("epoch", "step") for name in kind.layout.named(role)[:1]}
    table = _placed(
        kind, own | {role: name for role, name in chosen.items() if same or name in kind.layout.named("step")}
    )
    # As in "Eval batch 5/5", which counts the evaluation's own batches.
    if not kind.losses and (table["step"] == table[f"{own.get('step')} total"]).filled(False).all():
        del table.columns["step"], own["step"]
    if kind.layout.bar and (bars := kind.layout.named("counter")):
        table = table.take(np.append(np.diff(table[bars[0]].data) < 0, True))
    before = np.searchsorted(training["line"].data, table["line"].data) - 1
    for role in ("epoch", "step") if not own else ("epoch",) if same and "epoch" not in own else ():
        if training.has(role):
            table.columns[role] = np.ma.masked_where(before < 0, training[role][before])
    joins = same and not kind.layout.bar and not kind.layout.sums_up and 2 * len(table) > len(training)
    _add(table, kind, "training" if joins and kind.losses[0] not in main.losses else "averages", out)


def _lacks_heading(kind: Kind, main: Kind) -> bool:
    """Whether it is the usual block, but with other output between its heading and its values."""
    is_alike = kind.losses == main.losses and not kind.layout.sums_up
    return is_alike and bool(main.layout.named("step")) and not kind.layout.named("step", "epoch")


def _add(table: Table, kind: Kind, part: str, out: Collector) -> None:
    """Validation values go to their own table, and the rest to `part`."""
    place = {
        name: np.ma.MaskedArray(table[name].data, ~(np.abs(table[name].filled(np.nan)) < 2**53))
        for name in tidy.PLACE
        if table.has(name)
    }
    if not place:
        return
    fields = {name: each for name, each in kind.fields.items() if name not in place and name in table.columns}
    validated = {name: table[name] for name, each in fields.items() if each.validation}
    hidden = {name for name, each in fields.items() if each.role not in ("value", "loss", "step")}
    if kind.losses:
        rest = {name: table[name] for name in table.columns if name not in hidden and name not in validated}
        out.tables[part].extend(rest | place, kind.columns.samples)
    if validated:
        rows = np.any([~np.ma.getmaskarray(column) for column in validated.values()], axis=0)
        out.tables["validation"].extend(Table(place | validated).take(rows).columns, kind.columns.samples)


def _described(main: Kind, chosen: dict[str, str], table: Table) -> list[str]:
    roles = []
    for role in ("epoch", "step", "loss", *_WORDS):
        if field := main.fields.get(chosen.get(role, "")):
            printed = (
                main.example.texts[0, main.layout.fields.index(field)] if field in main.layout.fields else ""
            )
            what = f"the unnamed {printed}" if field.role == "counter" else repr(field.name)
            unit = (
                ""
                if role != "step_time" or "/" in field.name
                else " in ms"
                if field.seconds == 1e-3
                else " in seconds"
            )
            roles.append(f"the {_WORDS.get(role, role)} is {what}{unit}")
        elif role in ("epoch", "step") and table.has(role):
            roles.append(f"the {role} is taken from the lines around it")
    bars = {
        "steps": " A progress bar shows only some steps.",
        "epochs": " Each epoch's finished bar is one record.",
    }
    example = "".join(filter(str.isprintable, " ".join(main.example.line(0).split())))[:160]
    sort = "blocks like the one at" if JOINT in main.example.shape else "lines like"
    return [
        f"Read from {sort} line {main.example.lines[0]}: {example}",
        f"There, {', '.join(roles)}.{bars.get(main.layout.bar, '')}",
        f"To pin it: {_pin(main, chosen)}",
    ]


def _pin(main: Kind, chosen: dict[str, str]) -> str:
    if not main.losses:
        return "--format text"
    if JOINT in main.example.shape:  # A pattern reads single lines.
        return f"--format text --loss {shlex.quote(chosen['loss'])}"
    return f"--pattern {pattern_for(main, chosen)}"


FORMATS = [Document("text", lambda _: False, _read)]
