"""Turns the journals of a followed run into its course."""

import collections
import dataclasses
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from samestep.common.files import digest
from samestep.records.course import (
    Course,
    Figure,
    Pause,
    Restart,
    Start,
    Sums,
    Validation,
    with_earlier_amounts,
)
from samestep.records.figures import figures_in, unnamed_in
from samestep.records.journal import Between, Event, Journal, Step
from samestep.run.result import Run
from samestep.run.spec import ALL_CALLS, Plan

_MOST_ARRAYS = 64


def extract_course(run: Run, plan: Plan) -> Course:
    journals = (each for each in map(Journal, run.get("journals", [])) if each.forwards or each.steps)
    ranks = sorted(journals, key=_rank)
    steps = min((len(each.steps) for each in ranks), default=0)
    end, cause = _end(run, ranks)
    words: dict[str, list[str]] = {}
    series: dict[str, Any] = collections.defaultdict(lambda: np.zeros(steps))
    for i in range(steps):
        for name, value in _of_step([each.steps[i] for each in ranks], words):
            series[name][i] = value
    afters = sorted({after for each in ranks for after in each.pauses if after <= steps})
    forwards = [forward for each in ranks for forward in each.forwards]
    pauses = [
        _pause(after, [each.pauses[after] for each in ranks], not steps, not forwards) for after in afters
    ]
    if pauses and pauses[-1].after == steps and end != "finished":
        pauses[-1] = pauses[-1].model_copy(update={"is_complete": False})
    sizes = {(each["kind"][1:], each["samples"], each["integers"][0], each["floats"][0]) for each in forwards}
    epochs, has_epoch_starts = _epochs(ranks[0].steps[:steps] if ranks else [], pauses)
    return Course(
        plan=_carried_out(plan, ranks),
        end=end,
        cause=cause,
        gave_up=bool(run["gave_up"]),
        steps=steps,
        forwards=len(forwards),
        series=dict(series),
        words=words,
        pauses=with_earlier_amounts(
            [each for each in pauses if each.validation or each.saved or each.figures]
        ),
        epochs=epochs,
        has_epoch_starts=has_epoch_starts,
        has_skipped=any("outputs" not in each for each in forwards) or not series["computed"].all(),
        may_stop_early=any(choice.get("may_stop_early") for each in ranks for choice in each.choices),
        shapes=digest(len(ranks), sorted(sizes))[:16],
        bits=min((each["bits"] for each in forwards if "bits" in each), default=23),
        kernel_bits=min((bits for each in ranks for bits in each.floors), default=None),
        restart=_restart(ranks, steps),
    )


def _carried_out(plan: Plan, ranks: list[Journal]) -> Plan:
    if not plan.budget:
        return dataclasses.replace(plan, seconds=0)
    choices = [each for rank in ranks for each in rank.choices]
    leading = min([plan.leading, *(each["leading"] for each in choices if "leading" in each)])
    chosen, calls = {each["chosen"] for each in choices if "chosen" in each}, dict[int, int]()
    for step, count in (each["validation"] for each in choices if "validation" in each):
        calls[step] = min(count, calls.get(step, count))
    unusual = (
        each for each in calls.items() if each[1] != ALL_CALLS * (each[0] <= leading or each[0] in chosen)
    )
    return Plan(leading=leading, chosen=tuple(sorted(chosen)), validations=tuple(sorted(unusual)))


def _rank(journal: Journal) -> int:
    return journal.rank


def _end(run: Run, ranks: list[Journal]) -> tuple[Any, str]:
    if run["gave_up"] or run["status"] not in ("completed", "timeout"):
        return "crashed", run["gave_up"] or run["cause"]
    if len(set(map(_rank, ranks))) < len(ranks):
        return "crashed", f"{len(ranks)} processes ran a model, and they are not the ranks of one job"
    if run["status"] == "timeout":
        return "stalled" if run.get("has_stalled") else "timeout", run["cause"]
    was_stopped = any(each["result"] and each["result"]["stopped"] for each in run["trainers"])
    return "stopped" if was_stopped else "finished", ""


def _total(forwards: Iterable[Event], name: str) -> Sums:
    rows = [each[name] for each in forwards if name in each]
    count, weighted, squares = (_sum([row[i] for row in rows]) for i in range(3))
    return count, weighted, squares


def _sum(values: Sequence[float]) -> float:
    """The same in any order."""
    return math.fsum(values) if math.isfinite(plain := sum(values)) else plain


def _of_step(ranks: list[Step], words: dict[str, list[str]]) -> Iterator[tuple[str, float]]:
    forwards, first = [each for rank in ranks for each in rank.forwards], ranks[0]
    updates = [each for rank in ranks for each in rank.updates]
    is_computed = all("weights" in each for each in updates)
    yield "computed", is_computed
    yield "damped", all(each.get("damped", False) for each in updates)
    yield "updates", len(first.updates)
    yield "samples", sum(each["samples"] for each in forwards)
    for name in ("integers", "floats", "outputs"):
        count, weighted, squares = _total(forwards, name)
        if count:
            yield from ((f"{name} count", count), (f"{name} squares", squares))
            yield f"{name} pattern", weighted / (math.sqrt(squares) or 1)
    lists = {name: [each["state"][name] for each in first.forwards] for name in ("evaluating", "frozen")}
    for name, own in (lists | {"dropout": [each.get("dropout", []) for each in first.forwards]}).items():
        if names := sorted(set().union(*own)):
            words[str(code := zlib.crc32(repr(names).encode()))] = names
            yield name, code
    losses = [each["loss"] for each in updates if each["loss"] is not None]
    yield "loss" if is_computed else "stand-in loss", _sum(losses) / len(ranks)
    for name in ("gradients", "update", "weights") if is_computed else ():
        yield name, math.sqrt(_sum([each.get(name, 0) for each in updates]) / len(ranks))
    if is_computed:
        sizes = math.prod(_sum([each.get(name, 0) for each in updates]) for name in ("gradients", "start"))
        yield "gradients pattern", _sum([each.get("slope", 0) for each in updates]) / (math.sqrt(sizes) or 1)
    yield "edits", sum(each.get("edits", 0) for each in first.updates)
    yield "used weights", math.sqrt(_sum([each.get("weights", 0) for each in first.forwards]))
    yield "limit", sum(each.get("limit", 0) for each in first.updates)
    for update in first.updates:
        owner = f" of optimizer {update['optimizer'] + 1}" if update["optimizer"] else ""
        for name, (largest, mean) in update["settings"].items():
            yield from ((f"setting {name}{owner}", largest), (f"mean {name}{owner}", mean))


def _pause(after: int, ranks: list[Between], only_infers: bool, has_no_module: bool) -> Pause:
    saved = collections.defaultdict(list)
    for name, (size, squares) in (part for parts in ranks[0].saved for part in parts.items()):
        saved[f"{name} ({size})"].append(squares)
    # Ranks may each validate all the data, or each a share of it.
    by_inputs = {
        (_total(each.forwards, "integers"), _total(each.forwards, "floats")): each for each in ranks[::-1]
    }
    forwards = [forward for each in by_inputs.values() for forward in each.forwards]
    if not forwards:
        figures = figures_in(ranks[0].lines, False) if has_no_module else {}
        return Pause(
            after=after,
            saved=saved,
            figures={name: each for name, each in figures.items() if each.is_certain},
        )
    computed = [each for each in forwards if "outputs" in each]
    integers, floats = _total(computed, "integers"), _total(computed, "floats")
    validation = Validation(
        calls=len(forwards),
        integers=_total(forwards, "integers"),
        floats=_total(forwards, "floats"),
        computed_calls=len(computed),
        computed_inputs=(integers[0] + floats[0], integers[1] + floats[1], integers[2] + floats[2]),
        outputs=_total(computed, "outputs"),
        scalars=_total(computed, "scalars"),
        paired=_sum([each.get("paired", 0) for each in computed]),
        sample_shapes=sorted({each["sample_shape"] for each in computed if "sample_shape" in each}),
        weights=sorted({each["weights"] for each in computed if "weights" in each}),
        evaluating=sorted({name for each in forwards for name in each["state"]["evaluating"]}),
        dropout=sorted({rate for each in computed for rate in each["dropout"]}),
    )
    figures = next(filter(None, (figures_in(each.lines, only_infers) for each in ranks)), {})
    return Pause(after=after, validation=validation, figures=figures, results=_results(ranks[0]), saved=saved)


def _results(pause: Between) -> dict[str, Figure]:
    """An array is known by its shape, because a file's name may hold the run's."""
    found: dict[str, Figure] = {}
    for each in pause.arrays[-_MOST_ARRAYS:]:
        name = f"array of shape {tuple(each['shape'])}"
        values = [*(found[name].values if name in found else []), each["value"]]
        found[name] = Figure(values=values, unit=0, is_certain=False, file=each["file"])
    return found | unnamed_in(pause.lines)


def _epochs(steps: list[Step], pauses: list[Pause]) -> tuple[list[int], bool]:
    """Where the loader that feeds training starts again. Without one, where the first sample comes again."""
    forwards = [(i, each) for i, step in enumerate(steps, 1) for each in step.forwards]
    if batches := [(i, batch) for i, each in forwards for batch in each["batches"]]:
        loader = collections.Counter(batch["loader"] for _, batch in batches).most_common(1)[0][0]
        firsts = {i for i, batch in batches if batch["number"] == 1 and batch["loader"] == loader}
        return sorted({1} | firsts), True
    again = sorted({i for i, each in forwards if each.get("has_first")})
    starts = [1, *(each.after + 1 for each in pauses if each.validation and 0 < each.after < len(steps))]
    if again[1:] and np.searchsorted(starts, again, "right").tolist() == list(range(1, len(starts) + 1)):
        return starts, True  # It validates once an epoch.
    # Samples that are drawn at random come again too, but not once in each of several equal stretches.
    shortest = max(step / n for n, step in enumerate([*again, len(steps)], 1))
    longest = min(((step - 1) / n for n, step in enumerate(again[1:], 1)), default=0)
    return again if shortest <= longest else [], False


def _restart(ranks: list[Journal], steps: int) -> Restart:
    starts = {}
    for i in range(steps):
        own = [each.steps[i] for each in ranks]
        if all(step.forwards and "random" in step.forwards[0] for step in own):
            firsts = [step.forwards[0] for step in own]
            starts[i + 1] = Start(
                weights=[_sum([each.get("weights", 0) for each in step.forwards]) for step in own],
                optimizer=[_sum([each.get("state", 0) for each in step.updates]) for step in own],
                scaler=[step.updates[0].get("scaler", []) for step in own],
                random=[each["random"] for each in firsts],
                random_after=[each["random_after"] for each in firsts],
                batch=next((batch["number"] for batch in firsts[0]["batches"]), None),
            )
    pauses = [(after, pause) for each in ranks for after, pause in each.pauses.items()]
    return Restart(
        starts=starts,
        files={after: pause.files for after, pause in pauses[::-1] if pause.files is not None},
        loaded={path: is_own for each in ranks for path, is_own in each.loaded.items()},
        restored=sorted({generator for each in ranks for generator in each.restored}),
    )
