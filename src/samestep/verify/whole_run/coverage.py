"""Says what a pass covered, and gathers the schedules for its plot."""

import numpy as np

from samestep.records.course import Course, Round
from samestep.verify.models import Coverage, Finding, Schedule
from samestep.verify.whole_run.search import Search
from samestep.verify.whole_run.tracks import common_steps

_MOST_POINTS = 150
_STANDS_STILL = (
    "Losses stand still in followed steps, so a schedule or early stop that reads them is not checked"
)


def of_first_steps(steps: int, because: str) -> Coverage:
    line = f"Covered the first {steps:,} steps. Never reached: the later steps, because {because}."
    return Coverage(computed=steps, followed=steps, line=line)


def of_round(last: Round, search: Search, proven: int, notes: list[str]) -> Coverage:
    """`notes` say what was left out, beyond what the runs did not reach."""
    old, new = last.expected, last.actual
    places = next(each.places for each in search.tracks if each.name == "updates")
    followed = max(int(places.max(initial=0)), proven)
    to_end = old.end == new.end == "finished" and followed >= old.steps and old.has_true_end
    numbers = [each for each in search.tracks if each.name in ("loss", "update")]
    reach = int(max((each.places.max(initial=0) for each in numbers), default=0))
    computed = proven + int(new.series["computed"][proven:reach].sum()) if new.steps else proven
    theirs, own = (
        {each.after for each in side.pauses if each.validation and each.after <= followed}
        for side in (old, new)
    )
    validations = len(own | theirs)
    if alone := sorted(theirs - own):
        notes = [*notes, f"Only the other side validates after step {alone[0]}"]
    checked = [each for each in search.tracks if each.name.startswith(("validation outputs", "figure"))]
    compared = len({place for each in checked for place in each.places} & _computed_validations(new))
    if compared and not any(each.name.startswith("figure") for each in checked):
        notes = [*notes, "No figure that it reports of validation was compared"]
    epochs = sum(step <= followed for step in new.epochs)
    how = ", each computed" if computed == followed else f": {computed:,} computed and the others followed"
    share = "" if compared == validations else f" ({compared:,} compared)"
    parts = [_counted(epochs, "epoch")] if epochs else []
    parts.append(f"{_counted(validations, 'validation')}{share}" if validations else "no validation")
    said = [f"Covered {'all' if to_end else 'the first'} {followed:,} steps{how}, with {' and '.join(parts)}"]
    if followed >= int(common_steps(old, new).max(initial=0)) and not to_end:
        said.append(f"Never reached: the later steps, because {_why_it_ended(old, new)}")
    said += [*notes, *([_STANDS_STILL] if new.steps and not new.series["computed"].all() else [])]
    counts = {"epochs": epochs, "validations": validations, "validations_computed": compared}
    return Coverage(computed=computed, followed=followed, to_end=to_end, line=". ".join(said) + ".", **counts)


def _why_it_ended(old: Course, new: Course) -> str:
    if crashed := next((each for each in (old, new) if each.end == "crashed"), None):
        return f"the script failed there: {crashed.cause}"
    return "the time for following was up" if old.has_true_end else "it stops early when steps are skipped"


def _computed_validations(course: Course) -> set[float]:
    return {each.after + 0.5 for each in course.pauses if each.validation and each.validation.computed_calls}


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def covering(found: Finding, coverage: Coverage) -> Finding:
    """The pass with its coverage. It is called identical only as far as it was computed."""
    is_all = coverage.to_end and coverage.computed == coverage.followed
    is_all = is_all and coverage.validations == coverage.validations_computed
    limit = "" if is_all or found.verdict != "identical" else " as far as it was computed"
    update = {
        "coverage": coverage,
        "summary": found.summary + limit,
        "details": [*found.details, coverage.line],
    }
    return found.model_copy(update=update)


def schedules(last: Round, blamed: str | None, shift: int = 0) -> list[Schedule]:
    """The learning rate, and the hyperparameter that differs."""
    found = []
    for name in dict.fromkeys(filter(None, [blamed, "lr"])):
        if all(f"setting {name}" in each.series for each in (last.expected, last.actual)):
            old, new = (_curve(each, f"setting {name}", shift) for each in (last.expected, last.actual))
            found.append(Schedule(name=name, expected=old, actual=new))
    return found


def _curve(course: Course, name: str, shift: int) -> list[tuple[int, float]]:
    ends, values = course.last_steps, course.series[name]
    middles = np.ceil(ends - (np.diff(ends, prepend=0) - 1) / 2)
    # The warm-up is short, so the first steps are kept more densely.
    places = np.unique((np.linspace(0, 1, _MOST_POINTS) ** 2 * (len(ends) - 1)).round().astype(int))
    places = np.arange(len(ends)) if len(ends) <= _MOST_POINTS else places
    return [(int(middles[i]) + shift, float(f"{values[i]:.6g}")) for i in places]
