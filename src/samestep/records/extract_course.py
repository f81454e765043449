"""Turns the journals of a followed run into its course."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from samestep.common.files import digest
from samestep.records.course import Course, Restart, Start, with_earlier_amounts
from samestep.records.epochs import Epochs
from samestep.records.extract_pauses import extract_pause
from samestep.records.extract_series import Series, in_blocks
from samestep.records.journal import Journal, Step
from samestep.records.sums import exact_sum
from samestep.run.result import Run
from samestep.run.spec import ALL_CALLS, Plan

# Of later steps, the state at the start is kept only after a pause, and where an epoch begins.
_MOST_STARTS = 256


def extract_course(run: Run, plan: Plan) -> Course:
    journals = (Journal(each, not plan.stands_still) for each in run.get("journals", []))
    ranks = sorted((each for each in journals if each.forwards or each.steps), key=_rank)
    steps = min((each.steps for each in ranks), default=0)
    end, cause = _end(run, ranks)
    series, epochs, starts = _read(ranks, plan)
    afters = sorted({after for each in ranks for after in each.pauses if after <= steps})
    forwards = sum(each.forwards for each in ranks)
    pauses = [
        extract_pause(after, [each.pauses[after] for each in ranks], not steps, not forwards)
        for after in afters
    ]
    if pauses and pauses[-1].after == steps and end != "finished":
        pauses[-1] = pauses[-1].model_copy(update={"is_complete": False})
    first_steps, has_epoch_starts = epochs.found(steps, pauses)
    choices, columns = [choice for each in ranks for choice in each.choices], series.columns()
    return Course(
        plan=_carried_out(plan, ranks),
        end=end,
        cause=cause,
        gave_up=bool(run["gave_up"]),
        steps=steps,
        forwards=forwards,
        series=columns,
        edges=series.edges(),
        words=series.words,
        pauses=with_earlier_amounts(
            [each for each in pauses if each.validation or each.saved or each.figures]
        ),
        epochs=[each for each in first_steps if each <= steps],
        has_epoch_starts=has_epoch_starts,
        has_skipped=any(each.skips_forwards for each in ranks) or not columns["computed"].all(),
        missed=sorted({each["missed"] for each in choices if each.get("missed", steps + 1) <= steps}),
        may_stop_early=any(each.get("may_stop_early") for each in choices),
        shapes=digest(len(ranks), sorted({size for each in ranks for size in each.sizes}))[:16],
        bits=min((bits for each in ranks for bits in each.bits), default=23),
        kernel_bits=min((bits for each in ranks for bits in each.floors), default=None),
        restart=_restart(ranks, starts),
    )


def _read(ranks: list[Journal], plan: Plan) -> tuple[Series, Epochs, dict[int, Start]]:
    series, epochs, starts = Series(), Epochs(), dict[int, Start]()

    def steps_of(journal: Journal) -> Iterator[Step]:
        for step in journal.read():
            if journal is ranks[0]:
                epochs.add(step)
            yield step

    readers = [in_blocks(steps_of(each), plan) for each in ranks]
    for own in zip(*readers, strict=False):
        series.add([*own])
        is_wanted = len(starts) < _MOST_STARTS or own[0].last - 1 in ranks[0].pauses or _begins_epoch(own[0])
        if is_wanted and all(step.forwards and "random" in step.forwards[0] for step in own):
            starts[own[0].last] = _start(own)
    for _ in (step for reader in readers for step in reader):
        pass  # A rank's last pause comes after its last step.
    return series, epochs, starts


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
    own = Plan(leading=leading, chosen=tuple(sorted(chosen)), validations=tuple(sorted(unusual)))
    return dataclasses.replace(own, stands_still=plan.stands_still, single_steps=plan.single_steps)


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


def _begins_epoch(step: Step) -> bool:
    return any(number == 1 for each in step.forwards for *_, number in each.get("batches", ()))


def _start(ranks: tuple[Step, ...]) -> Start:
    firsts = [step.forwards[0] for step in ranks]
    return Start(
        weights=[exact_sum([each.get("weights", 0) for each in step.forwards]) for step in ranks],
        optimizer=[exact_sum([each.get("state", 0) for each in step.updates]) for step in ranks],
        scaler=[step.updates[0].get("scaler", []) for step in ranks],
        random=[each["random"] for each in firsts],
        random_after=[each["random_after"] for each in firsts],
        batch=next((number for *_, number in firsts[0].get("batches", ())), None),
    )


def _restart(ranks: list[Journal], starts: dict[int, Start]) -> Restart:
    pauses = [(after, pause) for each in ranks for after, pause in each.pauses.items()]
    return Restart(
        starts=starts,
        files={after: pause.files for after, pause in pauses[::-1] if pause.files is not None},
        loaded={path: is_own for each in ranks for path, is_own in each.loaded.items()},
        restored=sorted({generator for each in ranks for generator in each.restored}),
    )
