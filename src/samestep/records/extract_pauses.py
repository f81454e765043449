"""Turns what the ranks of a followed run did between two steps into a pause."""

import collections
from typing import Any

from samestep.records.course import Figure, Pause, Sequence, Validation
from samestep.records.figures import figures_in, unnamed_in
from samestep.records.journal import Between, Event
from samestep.records.sums import exact_sum, total

_MOST_ARRAYS = 64


def extract_pause(after: int, ranks: list[Between], only_infers: bool, has_no_module: bool) -> Pause:
    saved = _saved(ranks[0].saved)
    # Ranks may each validate all the data, or each a share of it.
    by_inputs = {
        (total(each.forwards, "integers"), total(each.forwards, "floats")): each for each in ranks[::-1]
    }
    forwards = [forward for each in by_inputs.values() for forward in each.forwards]
    if not forwards:
        figures = figures_in(ranks[0].lines, False) if has_no_module else {}
        certain = {name: each for name, each in figures.items() if each.is_certain}
        return Pause(after=after, figures=certain, **saved)
    sequences = [own for each in [*by_inputs.values()][::-1] for own in _sequences(each)]
    others = [own for each in by_inputs.values() for own in _not_generating(each)] if sequences else []
    return Pause(
        after=after,
        validation=_validation(forwards),
        sequences=sequences,
        scoring=_validation(others) if others else None,
        figures=next(filter(None, (figures_in(each.lines, only_infers) for each in ranks)), {}),
        results=_results(ranks[0]),
        **saved,
    )


def _saved(events: list[Event]) -> dict[str, Any]:
    saved, files, tensors = collections.defaultdict(list), {}, dict[str, float]()
    for number, each in enumerate(events):
        for name, (size, squares) in each["parts"].items():
            saved[f"{name} ({size})"].append(squares)
            files[f"{name} ({size})"] = each["file"]
        tensors |= {f"{number}\n{each['file']}\n{name}": own for name, own in each.get("tensors", {}).items()}
    return {"saved": saved, "files": files, "tensors": tensors}


def _validation(forwards: list[Event]) -> Validation:
    computed = [each for each in forwards if "outputs" in each]
    integers, floats = total(computed, "integers"), total(computed, "floats")
    return Validation(
        calls=len(forwards),
        integers=total(forwards, "integers"),
        floats=total(forwards, "floats"),
        computed_calls=len(computed),
        computed_inputs=(integers[0] + floats[0], integers[1] + floats[1], integers[2] + floats[2]),
        outputs=total(computed, "outputs"),
        scalars=total(computed, "scalars"),
        paired=exact_sum([each.get("paired", 0) for each in computed]),
        unpadded_tokens=total(computed, "unpadded_tokens"),
        unpadded=total(computed, "unpadded"),
        has_nan=any(each.get("has_nan") for each in computed),
        sample_shapes=sorted({each["sample_shape"] for each in computed if "sample_shape" in each}),
        weights=sorted({each["weights"] for each in computed if "weights" in each}),
        evaluating=sorted({name for each in forwards for name in each["state"]["evaluating"]}),
        dropout=sorted({rate for each in computed for rate in each["dropout"]}),
    )


def _generated(pause: Between) -> list[Event]:
    """A call that nothing goes on from counts among others that generate, unless it only warms them up."""
    firsts = [
        (each["prompt"], each["token"]) for each in pause.tokens if "prompt" in each and not each["is_lone"]
    ]
    return [
        each
        for each in pause.tokens
        if not each["is_lone"]
        or ((firsts or each["is_fed"]) and (each["prompt"], each["token"]) not in firsts)
    ]


def _sequences(pause: Between) -> list[Sequence]:
    found: dict[int, Event] = {}
    for row in _generated(pause):
        if "prompt" in row:
            found[row["sequence"]] = {"prompt": row["prompt"], "predictions": []}
        if row["sequence"] in found:
            found[row["sequence"]]["predictions"].append(row)
    return [*map(Sequence.model_validate, found.values())]


def _not_generating(pause: Between) -> list[Event]:
    """Calls that were skipped may have generated, and cannot be compared anyway."""
    generating = {row["place"][0] for row in _generated(pause)}
    return [each for each in pause.forwards if "outputs" in each and each["call"] not in generating]


def _results(pause: Between) -> dict[str, Figure]:
    """An array is known by its shape, because a file's name may hold the run's."""
    found: dict[str, Figure] = {}
    for each in pause.arrays[-_MOST_ARRAYS:]:
        name = f"array of shape {tuple(each['shape'])}"
        values = [*(found[name].values if name in found else []), each["value"]]
        found[name] = Figure(values=values, unit=0, is_certain=False, file=each["file"])
    return found | unnamed_in(pause.lines)
