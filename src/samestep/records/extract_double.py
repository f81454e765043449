"""Puts together what each rank noted of a run in float64."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from samestep.records.double import Double, Stage, Untrained, Weight
from samestep.records.extract import mean

Json = dict[str, Any]


def extract_double(ranks: list[Json], width: int) -> Double:
    untrained = defaultdict(list)
    for name, fields in (each for rank in ranks for each in rank["buffers"].items()):
        untrained[name].append(fields)
    return Double(
        kinks=sum(rank["kinks"] for rank in ranks),
        ranks=len(ranks),
        width=width,
        quantized=sorted({name for rank in ranks for name in rank["quantized"]}),
        kernels=[*{str(each): each for rank in ranks for each in rank["kernels"]}.values()],
        calls=[each for rank in ranks for each in rank["calls"]],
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
