"""Compares a run that resumed from a checkpoint with the run that wrote it and went on."""

from collections.abc import Iterator

import numpy as np

from samestep.records.course import Course, Restart, Start
from samestep.run.spec import Spec
from samestep.verify.models import Finding, Lost, diverged, equivalent, identical, unknown
from samestep.verify.thresholds import CLEAR, SAME_STATE
from samestep.verify.whole_run import coverage
from samestep.verify.whole_run.search import Search, Suspect
from samestep.verify.whole_run.tracks import LENGTH

_OTHER = "the run that went through"


def compare_resumed(through: Course, resumed: Course, step: int, spec: Spec) -> tuple[Finding, bool]:
    """The finding, and whether it is only a doubt that float64 or damping may lift."""
    assert through.restart
    assert resumed.restart
    if through.steps <= step:
        return unknown(
            "not_resumed", f"could not be resumed: its second run did not get past step {step}"
        ), False
    if obstacle := _obstacle(resumed, resumed.restart, step):
        return obstacle, False
    # The answers in skipped steps, and what a script reports, may go back to before the checkpoint.
    since = through.after(step).model_copy(update={"shapes": "other"})
    search = Search(since, resumed, 0, spec)
    for track in [each for each in search.tracks if each.name.startswith(("figure", "result"))]:
        search.drop(track.name)
    old, new = through.restart.starts.get(step + 1), resumed.restart.starts.get(1)
    suspect = search.first()
    lost = dict(_lost(search, suspect, old, new, through.restart, resumed.restart))
    if lost or (suspect and suspect.is_clear):
        found = _diverged(suspect, lost, step, any(resumed.restart.loaded.values()))
    elif suspect:
        summary = f"has other bits than {_OTHER} {suspect.when(step)}, and rounding may be the cause"
        return unknown("too_noisy", summary), True
    elif resumed.end != "finished" and (since.steps > resumed.steps or through.end == "finished"):
        found = unknown("fails_later", f"failed {resumed.steps} steps after resuming: {resumed.cause}")
    else:
        found = _passed(since, resumed, search, step, spec.wide)
    return found.model_copy(
        update={"schedules": coverage.schedules(since, resumed, found.tensor, step)}
    ), False


def _obstacle(resumed: Course, restart: Restart, step: int) -> Finding | None:
    if not resumed.steps:
        why = resumed.cause or "it took no step"
        return unknown("not_resumed", f"could not be resumed from the checkpoint after step {step}: {why}")
    if restart.loaded and not any(restart.loaded.values()):
        summary = f"could not be resumed: it loads {[*restart.loaded][-1]}, which this run did not write"
        return unknown("not_resumed", summary, "Give both commands an empty folder for their checkpoints.")
    return None


def _lost(
    search: Search,
    suspect: Suspect | None,
    old: Start | None,
    new: Start | None,
    through: Restart,
    resumed: Restart,
) -> Iterator[tuple[Lost, str]]:
    """Other state counts only if the runs differ, but a scaler's next overflow may be far off."""
    if old and new and old.scaler != new.scaler:
        yield (
            "scaler",
            f"The loss scale and its count of good steps are {new.scaler[0]}, not {old.scaler[0]}.",
        )
    if not suspect:
        return
    if old and new and not np.allclose(old.weights, new.weights, SAME_STATE, 0):
        yield "weights", "The first forward uses other weights or buffers."
    if old and new and not np.allclose(old.optimizer, new.optimizer, SAME_STATE, 0):
        yield "optimizer state", f"The optimizer starts with {'other' if any(new.optimizer) else 'no'} state."
    if suspect.is_clear and suspect.track.name.startswith("saved"):
        [saved] = suspect.finding("").details
        yield "weights", f"Training goes on as before, but a copy such as an EMA does not. {saved}"
    differing = [each for each in search.tracks if each.errors.max(initial=0) > CLEAR]
    # Inputs that are not whole numbers can come from the model, so later ones may differ for other causes.
    data = [each for each in differing if each.phase == "data" and each.first_over(CLEAR) <= suspect.place]
    settings = [each for each in differing if each.name.startswith(("setting", "mean"))]
    if settings:
        first = min(settings, key=lambda each: each.first_over(CLEAR))
        yield "schedule", " ".join(Suspect(first, first.first_over(CLEAR)).finding("").details)
    unrestored = _unrestored(old, new, resumed) if old and new else []
    drawn = _drawn_from(through)
    is_same_batch = bool(old and new and old.batch == new.batch)
    is_sampled = bool(data) and is_same_batch and not drawn["between"].isdisjoint(unrestored)
    if is_sampled or not drawn["forward"].isdisjoint(unrestored):
        yield "random state", f"The generator of {' and of '.join(unrestored)} was not restored."
    if data and not is_sampled:
        yield "position in the data", "The model gets other samples, or gets them in another order."
    elif suspect.track.name == LENGTH and not settings:
        yield "schedule", "The count of steps was not restored."


def _unrestored(old: Start, new: Start, resumed: Restart) -> list[str]:
    """The generators that are in another state. One that the script did set counts if a forward uses it."""
    pairs = list(zip(old.random, new.random, old.random_after, strict=False))
    differing = {name for own, other, _ in pairs for name in own if own[name] != other.get(name)}
    return sorted(differing - set(resumed.restored))


def _drawn_from(through: Restart) -> dict[str, set[str]]:
    """The generators that forwards draw from, and those that are drawn from at any time."""
    starts = list(through.starts.values())
    in_forward = {
        name
        for each in starts
        for name, state in each.random[0].items()
        if each.random_after[0].get(name) != state
    }
    ever = {
        name
        for each in starts
        for name, state in each.random[0].items()
        if starts[0].random[0].get(name) != state
    }
    return {"forward": in_forward, "between": ever}


def _diverged(suspect: Suspect | None, lost: dict[Lost, str], step: int, has_loaded: bool) -> Finding:
    found = (
        suspect.finding(_OTHER, step)
        if suspect
        else diverged("differs_later", "", phase="backward", step=step + 1)
    )
    details = [f"It resumed from the checkpoint after step {step}.", *lost.values()]
    details += [] if has_loaded or "weights" not in lost else ["It was not seen to load that checkpoint."]
    if not lost:
        return found.model_copy(update={"details": [*details, *found.details]})
    names = " and ".join(filter(None, [", ".join([*lost][:-1]), [*lost][-1]]))
    details += [f"It {found.summary}."] if suspect else []
    update = {"summary": f"lost its {names} on resuming", "details": details, "lost": [*lost]}
    return found.model_copy(update=update | {"reason": "state_lost", "method": "followed"})


def _passed(since: Course, resumed: Course, search: Search, step: int, is_wide: bool) -> Finding:
    detail = f"It resumed from the checkpoint after step {step}."
    if is_wide:
        found = equivalent(
            "within_rounding", f"resumes as {_OTHER} goes on, to rounding", detail, method="followed"
        )
    else:
        found = identical("bitwise", f"resumes, and is identical to {_OTHER}", details=[detail])
    return coverage.covering(found, coverage.of_courses(since, resumed, search))
