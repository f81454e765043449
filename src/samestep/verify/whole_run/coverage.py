"""Says what a comparison of two whole runs left unseen, or else what its pass covers."""

from collections.abc import Sequence

import numpy as np

from samestep.records.course import STEP_COUNT, Course, Pause
from samestep.verify.models import Coverage, Finding, Schedule, unknown
from samestep.verify.thresholds import CLEAR
from samestep.verify.whole_run.differences import listed
from samestep.verify.whole_run.generation import Generated
from samestep.verify.whole_run.pauses import TOKENS, forwards_of, has_other_inputs
from samestep.verify.whole_run.search import Search

_MOST_POINTS, _MOST_LINES = 150, 6
ASK_FOR_LESS = (
    "To pass on less, set --follow-seconds, or `follow_seconds` in a suite. 0 means the first steps."
)
_PRINT_A_FIGURE = (
    "No figure shows that this does not matter. Print one on both sides, such as `val_loss 0.59`."
)


def unseen(expected: Course, actual: Course, search: Search, other: str) -> Finding | None:
    """For runs that agree wherever they were compared. What the actual side adds changes no number."""
    own = {each.after: each for each in actual.pauses}
    reached = [each for each in expected.pauses if each.is_complete and each.after <= actual.steps]
    reached = [each for each in reached if each.after < actual.steps or actual.end == "finished"]
    figures = {place for each in search.tracks if each.name.startswith("figure") for place in each.places}
    for old, new in ((each, own.get(each.after)) for each in reached if each.validation or each.figures):
        when = f"after step {old.after}" if old.after else "before step 1"
        if not (new and (new.validation if old.validation else new.validation or new.figures)):
            summary = f"trains as {other} does, but does not validate {when}"
            return unknown("not_covered", summary, "Let both sides validate at the same steps.", ASK_FOR_LESS)
        if not is_compared(old, new) and old.after + 0.5 not in figures:
            summary = f"trains as {other} does, but validates on other inputs {when}"
            return unknown("outputs_unchecked", summary, _PRINT_A_FIGURE)
        if search.has_lost("validation outputs") and old.after + 0.5 not in figures:
            summary = f"trains as {other} does, but its model gives other outputs, also in validation {when}"
            return unknown("outputs_unchecked", summary, _PRINT_A_FIGURE)
    if unsaved := _unsaved(reached, own, expected.shapes == actual.shapes):
        summary = f"trains as {other} does, but does not save {unsaved}"
        return unknown(
            "not_covered", summary, "Let both sides save the same, at the same steps.", ASK_FOR_LESS
        )
    return None


def is_compared(old: Pause, new: Pause) -> bool:
    """Whether the outputs of all the expected side's calls could be set beside the other's."""
    if (generates := bool(old.sequences and new.sequences)) and not Generated(old, new).is_whole:
        return False
    own, other = forwards_of(old, new)
    return not has_other_inputs(own, other) if own and other else generates and not own


def unnamed_number(words: list[str], when: str, other: str) -> Finding:
    hint = "It may be a result or a time. Print it with a name on both sides, such as `val_loss 0.59`."
    return unknown("outputs_unchecked", f"prints another number than {other} {when}", *words, hint)


def _unsaved(expected: list[Pause], own: dict[int, Pause], is_cut_alike: bool) -> str:
    """A side may save less often, and shards that are cut otherwise have other sizes."""
    saves = [each for each in expected if each.saved]
    lacking = [each.after for each in saves if not (each.after in own and own[each.after].saved)]
    if lacking and lacking in ([each.after for each in saves], [saves[-1].after]):
        return f"after step {lacking[-1]}"
    for pause in (each for each in saves if each.after not in lacking and is_cut_alike):
        # A part that was renamed is known by its sum.
        known = {value for values in own[pause.after].saved.values() for value in values}
        for name, values in pause.saved.items():
            is_found = name in (*own[pause.after].saved, STEP_COUNT)
            if not (is_found or np.isclose(values[-1], [*known], CLEAR, 0).any()):
                part, _, size = name.rstrip(")").rpartition(" (")
                return f"the same {int(size):,} numbers{part and f' under {part!r}'} after step {pause.after}"
    return ""


def of_first_steps(steps: int) -> Coverage:
    return Coverage(computed=steps, followed=steps, line=f"Covered the first {steps:,} steps, as asked.")


def of_courses(expected: Course, actual: Course, search: Search) -> Coverage:
    followed, to_end = min(expected.steps, actual.steps), expected.end == actual.end == "finished"
    computed = int(actual.series["computed"][actual.last_steps <= followed].sum())
    own = [each for each in actual.pauses if (each.validation or each.figures) and each.after <= followed]
    checked = [
        each for each in search.tracks if each.name.startswith(("validation outputs", TOKENS, "figure"))
    ]
    places = {place for each in checked for place in each.places}
    compared = sum(
        bool(not each.validation or each.validation.computed_calls) and each.after + 0.5 in places
        for each in own
    )
    epochs = sum(step <= followed for step in actual.epochs)
    how = ", each computed" if computed == followed else f": {computed:,} computed and the others followed"
    share = "" if compared == len(own) else f" ({compared:,} computed on both sides)"
    parts = [counted(epochs, "epoch")] if epochs else []
    parts.append(f"{counted(len(own), 'validation')}{share}" if own else "no validation")
    reach = f"all {followed:,} steps" if to_end else f"the first {followed:,} steps, as asked"
    line = f"Covered {reach}{how}, with {' and '.join(parts)}."
    counts = {"epochs": epochs, "validations": len(own), "validations_computed": compared}
    return Coverage(computed=computed, followed=followed, to_end=to_end, line=line, **counts)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def covering(found: Finding, coverage: Coverage, idle_lines: Sequence[str] = ()) -> Finding:
    idle = [f"These changed lines ran in no computed step: {listed([*idle_lines], _MOST_LINES)}."] * bool(
        idle_lines
    )
    coverage = coverage.model_copy(update={"idle_lines": [*idle_lines]})
    return found.with_details(*idle, coverage.line).model_copy(update={"coverage": coverage})


def schedules(expected: Course, actual: Course, blamed: str | None, shift: int = 0) -> list[Schedule]:
    """The learning rate, and the hyperparameter that differs."""
    found = []
    for name in dict.fromkeys(filter(None, [blamed, "lr"])):
        if all(f"setting {name}" in each.series for each in (expected, actual)):
            old, new = (_curve(each, f"setting {name}", shift) for each in (expected, actual))
            found.append(Schedule(name=name, expected=old, actual=new))
    return found


def _curve(course: Course, name: str, shift: int) -> list[tuple[int, float]]:
    ends, values = course.last_steps, course.series[name]
    middles = np.ceil(ends - (np.diff(ends, prepend=0) - 1) / 2)
    # The warm-up is short, so the first steps are kept more densely.
    places = np.unique((np.linspace(0, 1, _MOST_POINTS) ** 2 * (len(ends) - 1)).round().astype(int))
    places = np.arange(len(ends)) if len(ends) <= _MOST_POINTS else places
    return [(int(middles[i]) + shift, float(f"{values[i]:.6g}")) for i in places]
