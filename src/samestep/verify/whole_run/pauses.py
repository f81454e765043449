"""Compares what two sides do between the same two steps: validating, reporting and saving."""

import math
import re
from collections.abc import Iterator

import numpy as np

from samestep.records.course import Figure, Pause, Validation
from samestep.verify.thresholds import CLEAR, MISPLACED, OTHER_SAMPLES
from samestep.verify.whole_run.differences import Kind, apart, listed, relative
from samestep.verify.whole_run.generation import Generated

Difference = tuple[str, Kind, float, list[str]]
"""The track that it belongs to, the error, and the words for it."""

TOKENS = "validation tokens"
_OTHER_WEIGHTS = "It uses other weights or buffers, as with another EMA."
_OF_THE_PAST = re.compile(r"(?<![a-z])(best|min|max|lowest|highest|previous|prev|last|smoothed)(?![a-z])")


def differences_in(old: Pause, new: Pause, is_cut_alike: bool, only_infers: bool) -> Iterator[Difference]:
    is_complete = old.is_complete and new.is_complete
    if (a := old.validation) and (b := new.validation):
        # A side that has validated more often has drawn more from a generator, and may have another best.
        has_other_past = a.earlier != b.earlier
        is_drawn_otherwise = has_other_past and has_other_inputs(a, b)
        if old.sequences and new.sequences and (found := Generated(old, new).first_difference()):
            yield TOKENS, "computed", found.error, found.words
        own, other = forwards_of(old, new)
        if own and other:
            yield from _forwards(own, other, is_complete, is_cut_alike, only_infers)
        is_computed = (a.calls, b.calls) == (a.computed_calls, b.computed_calls)
        figures = [
            _figure(name, own, new.figures[name])
            for name, own in old.figures.items()
            if name in new.figures
            and (own.is_certain or is_cut_alike or only_infers)
            and not (has_other_past and _OF_THE_PAST.search(name))
        ]
        figures += [
            _result(name, own, new.results[name])
            for name, own in old.results.items()
            if name in new.results and (is_cut_alike or (own.file and is_computed)) and not has_other_past
        ]
        may_differ = is_drawn_otherwise and a.amount == b.amount and any(each[2] > CLEAR for each in figures)
        yield from figures if is_complete and (is_computed or is_cut_alike) and not may_differ else ()
    elif is_complete:  # A model of plain tensors shows only its figures.
        yield from (
            _figure(name, own, new.figures[name]) for name, own in old.figures.items() if name in new.figures
        )
    for name in (each for each in old.saved if each in new.saved and is_complete):
        error = _nearest(old.saved[name], new.saved[name], 0)[0]
        part, file = name.rpartition(" (")[0], new.files.get(name)
        where = (f" to {file}" if file else "") + (f" under {part!r}" if part else "")
        yield f"saved {name}", "reported", error, [f"It saves other values{where}: off by {error:.1e}."]
    yield from _saved_tensors(old, new) if is_complete else ()


def _saved_tensors(old: Pause, new: Pause) -> Iterator[Difference]:
    """Those with the same name and shape, in saves that come in the same order, under any file name."""
    counts = {max((key.partition("\n")[0] for key in each.tensors), default="") for each in (old, new)}
    known = {
        (number, name): own for key, own in old.tensors.items() for number, _, name in [key.split("\n", 2)]
    }
    pairs = [
        (abs(own - known[number, name]), known[number, name], file, name.rpartition(" (")[0])
        for key, own in new.tensors.items()
        for number, file, name in [key.split("\n", 2)]
        if (number, name) in known and len(counts) == 1
    ]
    if pairs:
        error = float(
            np.nan_to_num(sum(each[0] for each in pairs) / (sum(each[1] for each in pairs) or 1), nan=1)
        )
        _, _, file, name = max(pairs)
        words = f"It saves other values{file and f' to {file}'}{name and f', above all in {name}'}."
        yield "saved tensors", "reported", error, [words]


def forwards_of(old: Pause, new: Pause) -> list[Validation | None]:
    """Those that are compared by their sums. Calls that generate are compared token by token."""
    return [each.scoring if old.sequences and new.sequences else each.validation for each in (old, new)]


def _forwards(
    old: Validation, new: Validation, is_complete: bool, is_cut_alike: bool, only_infers: bool
) -> Iterator[Difference]:
    words = ["It validates on other samples, or on samples that were prepared or generated otherwise."]
    is_drawn_otherwise = old.earlier != new.earlier and has_other_inputs(old, new)
    if is_complete and old.amount == new.amount and not is_drawn_otherwise:
        yield "validation integers", "exact", apart(old.integers, new.integers), words
        yield "validation floats", "computed", apart(old.floats, new.floats), words
    yield from (outputs := [*_outputs(old, new, is_cut_alike)] or [*_unpadded(old, new)])
    yield from _conditions(old, new, matter=is_complete and not (outputs or only_infers))


def has_other_inputs(old: Validation, new: Validation) -> bool:
    is_apart = apart(old.integers, new.integers) > CLEAR or apart(old.floats, new.floats) > OTHER_SAMPLES
    return (old.amount != new.amount or is_apart) and not _is_padded_otherwise(old, new)


def _is_padded_otherwise(old: Validation, new: Validation) -> bool:
    """Whether the same tokens were given, and the outputs for those are known."""
    tokens = old.unpadded_tokens, new.unpadded_tokens
    is_same = tokens[0][0] == tokens[1][0] > 0 and max(apart(*tokens), apart(old.floats, new.floats)) <= CLEAR
    return is_same and old.amount != new.amount and old.unpadded[0] == new.unpadded[0] > 0


def _unpadded(old: Validation, new: Validation) -> Iterator[Difference]:
    if _is_padded_otherwise(old, new):
        error = apart(old.unpadded, new.unpadded)
        words = [f"For the same tokens, the model's outputs outside the padding are off by {error:.1e}."]
        yield "validation outputs", "computed", error, words


def _conditions(old: Validation, new: Validation, matter: bool) -> Iterator[Difference]:
    """They matter only where the outputs cannot be compared."""
    if not (old.computed_calls and new.computed_calls):
        return
    words = [f"Its dropout rates there are {listed(new.dropout)}, not {listed(old.dropout)}."]
    yield "validation dropout", "exact", float(matter and old.dropout != new.dropout), words
    if len(old.weights) == len(new.weights) > 0:  # Otherwise one side calls its model in parts.
        error = relative(np.array(old.weights)[:, None], np.array(new.weights), 0).min()
        yield "validation weights", "computed", float(error) * matter, [_OTHER_WEIGHTS]


def _outputs(old: Validation, new: Validation, is_cut_alike: bool) -> Iterator[Difference]:
    counts = [(each.computed_inputs[0], each.outputs[0]) for each in (old, new)]
    if (
        not old.computed_calls
        or counts[0] != counts[1]
        or apart(old.computed_inputs, new.computed_inputs) > CLEAR
    ):
        return
    # A loss that the model returns may be a mean over other batches, or be divided among ranks.
    has_scalars = (
        is_cut_alike and old.scalars[0] == new.scalars[0] > 0 and old.computed_calls == new.computed_calls
    )
    errors = [apart(old.outputs, new.outputs)] if old.outputs[0] else []
    errors += [apart(old.scalars, new.scalars)] if has_scalars else []
    words = [f"For the same inputs, the model's outputs are off by {max(errors, default=0):.1e}."]
    has_rows = is_cut_alike or old.sample_shapes == new.sample_shapes
    if has_rows and old.paired is not None and new.paired is not None and old.outputs[0]:
        error = abs(new.paired - old.paired) / (math.sqrt(max(old.outputs[2], new.outputs[2])) or 1)
        if error > max(CLEAR, MISPLACED * max(errors)):
            errors, words = [error], ["The model's outputs are the same, but belong to other samples."]
    if len(old.weights) == len(new.weights) and not np.allclose(old.weights, new.weights, 1e-11, 0):
        words.append(_OTHER_WEIGHTS)
    if old.evaluating != new.evaluating:
        words.append(f"In evaluation mode: {listed(new.evaluating)}, not {listed(old.evaluating)}.")
    if old.dropout != new.dropout:
        words.append(f"Its dropout rates there are {listed(new.dropout)}, not {listed(old.dropout)}.")
    if errors:
        yield "validation outputs", "computed", max(errors), words


def _figure(name: str, old: Figure, new: Figure) -> Difference:
    error, expected, actual = _nearest(old.values, new.values, max(old.unit, new.unit))
    return f"figure {name}", "reported", error, [f"It reports {name} as {actual:.9g}, not {expected:.9g}."]


def _result(name: str, old: Figure, new: Figure) -> Difference:
    error, expected, actual = _nearest(old.values, new.values, max(old.unit, new.unit))
    words = f"In a row without names, {name} is {actual:.9g}, not {expected:.9g}."
    words = f"The {name} that it saves to {new.file} has other values." if new.file else words
    return f"result {name}", "reported", error, [words]


def _nearest(old: list[float], new: list[float], unit: float) -> tuple[float, float, float]:
    """The error and the two values. If a side has more values, a last one must be among the other's."""

    def error(a: float, b: float) -> tuple[float, float, float]:
        is_rounded = unit < 1 and abs(a - b) < 1.01 * unit
        return 0.0 if is_rounded else float(relative(np.array(a), np.array(b), 0)), a, b

    if len(old) == len(new):
        return max(map(error, old, new))
    return min([*(error(each, new[-1]) for each in old), *(error(old[-1], each) for each in new)])
