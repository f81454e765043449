"""From what the launcher saw of runs in float64, on any number of ranks, to their records."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from samestep.records.double import Array, Double, Errors, Failure, Rounding, Stage, Untrained, Weight
from samestep.records.extract import mean
from samestep.records.status import diagnose
from samestep.run.result import Run

Json = dict[str, Any]
# A gradient that is this small beside the others is what rounding left of zero, and has no relative error.
_NEGLIGIBLE = 1e-4


def _results(run: Run, steps: int) -> list[Json] | Failure:
    status, cause = diagnose(run, steps)
    # Numbers that are not finite, and weights that never move, are for the comparison to find.
    if run["gave_up"] or status not in ("ok", "nonfinite", "untrained"):
        return Failure(cause=run["gave_up"] or cause)
    return [trainer["result"] for trainer in run["trainers"]]


def extract_double(run: Run, steps: int) -> Double | Failure:
    if isinstance(results := _results(run, steps), Failure):
        return results
    ranks = [result["double"] for result in results]
    if any(len(rank["steps"]) != steps or not all(rank["steps"]) for rank in ranks):
        return Failure(cause="some of its steps have no update")
    untrained = defaultdict(list)
    for name, fields in (each for rank in ranks for each in rank["buffers"].items()):
        untrained[name].append(fields)
    return Double(
        version=ranks[0]["version"],
        ranks=len(ranks),
        halves=sum(rank["halves"] for rank in ranks),
        steps=[
            [_stage(stages) for stages in zip(*step, strict=False)]
            for step in zip(*(rank["steps"] for rank in ranks), strict=True)
        ],
        weights=_weights(ranks),
        untrained={
            name: Untrained(values=_distinct_sum([each["values"] for each in own]), in_copy=own[0]["in_copy"])
            for name, own in untrained.items()
        },
        unchanged=sorted({name for rank in ranks for name in rank.get("unchanged", [])} - untrained.keys()),
        settings={name: value for rank in reversed(ranks) for name, value in rank["settings"].items()},
    )


def _distinct_sum(parts: list[Any]) -> Any:
    """Ranks that hold the same values are replicas. Others hold shards."""
    return sum(np.array(part, float) for part in {str(part): part for part in parts}.values())


def _stage(ranks: tuple[Json, ...]) -> Stage:
    losses = [float(rank["loss"]) for rank in ranks if rank["loss"] is not None]
    places = dict.fromkeys(place for rank in ranks for place in rank["seen"])
    merged = {
        "loss": mean(tuple(losses)) if losses else None,
        "seen": {
            place: tuple(_distinct_sum([rank["seen"][place] for rank in ranks if place in rank["seen"]]))
            for place in places
        },
        "dropout": sum((Counter(rank["dropout"]) for rank in ranks), Counter[str]()),
        "masks": [mask for rank in ranks for mask in rank["masks"]],
    }
    return Stage.model_validate(ranks[0] | merged)


def _weights(ranks: list[Json]) -> list[Weight]:
    """A tensor on another rank is a replica if it starts alike and is updated alike, whatever its name."""
    pieces: list[Json] = []
    by_start: dict[str, list[Json]] = defaultdict(list)
    for number, rank in enumerate(ranks):
        for fields in (each for each in rank["parameters"] if each["size"]):
            new = fields | {
                key: np.array(fields[key], float) for key in ("initial", "gradient", "raw", "update")
            }
            alike = by_start[f"{new['size']} {new['initial']}"]
            others = [each for each in alike if number not in each["ranks"]]
            if twin := next((each for each in others if _first_apart(each, new, "update") is None), None):
                twin["ranks"].add(number)
                for key in ("gradient", "raw"):
                    if _first_apart(twin, new, key) is not None:  # The optimizer reduces them itself.
                        twin[key] = twin[key] * np.nan
                continue
            if namesake := next((each for each in others if each["name"] == new["name"]), None):
                step = namesake["drifts_at"] = _first_apart(namesake, new, "update")
                namesake["is_unreduced"] = _first_apart(namesake, new, "gradient") in range((step or 0) + 1)
            alike.append(new | {"ranks": {number}})
            pieces.append(alike[-1])
    by_name = defaultdict(list)
    for piece in pieces:
        by_name[piece["name"]].append(piece)
    return [_whole(shards) for shards in by_name.values()]


def _first_apart(old: Json, new: Json, key: str) -> int | None:
    first, second = (each[key].reshape(len(each[key]), -1) for each in (old, new))
    with np.errstate(invalid="ignore"):
        apart = np.abs(first - second).max(axis=1) > 1e-9 * np.abs(first).max(axis=1)
    return int(apart.argmax()) if apart.any() else None


def _whole(shards: list[Json]) -> Weight:
    first, keys = shards[0], {"gradients": "gradient", "updates": "update"}
    sums = {
        name: sum(each[keys.get(name, name)] for each in shards) for name in ("size", "initial", "raw", *keys)
    }
    return Weight.model_validate({**first, **sums, "stages": first["stage"], "groups": first["group"]})


def extract_rounding(own: Run, wide: Run, steps: int) -> Rounding | Failure:
    """`own` is a run in the script's own precision, and `wide` the same run in float64."""
    narrow, exact = _results(own, steps), _results(wide, steps)
    if isinstance(narrow, Failure) or isinstance(exact, Failure):
        return next(each for each in (narrow, exact) if isinstance(each, Failure))
    if len(narrow) != len(exact) or not all("rounding" in each for each in narrow):
        return Failure(cause="its ordinary run was recorded another way")
    losses = [np.nansum(np.array([each["losses"] for each in run], float), axis=0) for run in (narrow, exact)]
    return Rounding(
        bits=min(each["rounding"]["bits"] for each in narrow),
        weight_bits=min(each["rounding"]["weight_bits"] for each in narrow),
        layer_bits=min(each["rounding"]["layer_bits"] for each in narrow),
        gradients=_errors(narrow, exact, "gradients"),
        updates=_errors(narrow, exact, "updates"),
        copies=_errors(narrow, exact, "copies") if any(map(_changing_copies, exact)) else None,
        losses=np.abs(losses[0] - losses[1]) / (np.abs(losses[1]).max() or 1),
    )


def _changing_copies(result: Json) -> set[str]:
    steps = [step.get("copies", {}) for step in result["rounding"]["steps"]]
    return {name for step in steps for name, sketch in step.items() if sketch != steps[-1].get(name, sketch)}


def _errors(narrow: list[Json], exact: list[Json], kind: str) -> Errors:
    """A step that the ordinary run skipped, or in which it overflowed, is NaN."""
    count = max(len(each["rounding"]["steps"]) for each in exact)
    squares: dict[str, Array] = defaultdict(lambda: np.zeros((2, count)))
    for own, wide in zip(narrow, exact, strict=True):
        names = {str(each["number"]): each["name"] for each in wide["double"]["parameters"]}
        changing = _changing_copies(wide)
        for step, fields in enumerate(wide["rounding"]["steps"]):
            seen = own["rounding"]["steps"][step].get(kind, {}) if own["rounding"]["steps"][step:] else {}
            for number, sketch in fields.get(kind, {}).items():
                if kind == "copies" and number not in changing:
                    continue
                right = np.array(sketch, float)
                error = np.array(seen.get(number, np.nan), float) - right
                squares[names.get(number, number)][:, step] += error @ error, right @ right
    total = sum(squares.values(), np.zeros((2, count)))
    total[0, np.isinf(total[0])] = np.nan
    with np.errstate(all="ignore"):
        by_tensor = {
            name: np.where(
                (size > _NEGLIGIBLE**2 * total[1]) & ~np.isnan(total[0]), np.sqrt(error / size), np.nan
            )
            for name, (error, size) in squares.items()
        }
        return Errors(overall=np.where(total[0] == 0, 0, np.sqrt(total[0] / total[1])), by_tensor=by_tensor)
