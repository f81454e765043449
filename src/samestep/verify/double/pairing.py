"""Pairs the tensors of two runs. Those without a partner are added up, and compared as one."""

import re
from dataclasses import dataclass

import numpy as np

from samestep.records.double import Double, Untrained, Weight
from samestep.verify.thresholds import SAME_START


@dataclass(frozen=True)
class Pair:
    old: Weight
    new: Weight
    is_pooled: bool = False

    @property
    def name(self) -> str:
        """The actual side's, unless its tensor is in no module, as a master copy is."""
        is_named = self.new.name and not re.fullmatch(r"parameter\d+", self.new.name)
        return self.new.name if is_named or not self.old.name else self.old.name


def pair_weights(expected: Double, actual: Double) -> list[Pair]:
    """By their initial values. Where those are not unique, as among zeroed biases, by name."""
    old, new = expected.weights, actual.weights
    starts = [np.array([each.initial[0] for each in side]).reshape(-1, 3) for side in (old, new)]
    sizes = [np.array([each.size for each in side]) for side in (old, new)]
    scale = np.sqrt(starts[0][:, 2:]) + np.abs(starts[0])
    alike = (np.abs(starts[0][:, None] - starts[1]) <= SAME_START * scale[:, None]).all(axis=2)
    alike &= sizes[0][:, None] == sizes[1]
    unique = alike & (alike.sum(axis=0) == 1) & (alike.sum(axis=1) == 1)[:, None]
    partners = {int(j): int(i) for i, j in zip(*np.nonzero(unique), strict=True)}
    # If any was renamed, the same name may mean another tensor.
    if all(old[i].name == new[j].name for j, i in partners.items()):
        places = {(each.name, each.size): i for i, each in enumerate(old)}
        partners = {j: places[key] for j, each in enumerate(new) if (key := (each.name, each.size)) in places}
    pairs = [Pair(old[partners[j]], each) for j, each in enumerate(new) if j in partners]
    paired = set(partners.values())
    rest = (
        [each for i, each in enumerate(old) if i not in paired],
        [each for j, each in enumerate(new) if j not in partners],
    )
    if any(rest):
        like = [*rest[0], *rest[1]][0]
        pairs.insert(0, Pair(_pooled(rest[0], like), _pooled(rest[1], like), is_pooled=True))
    return pairs


def _pooled(weights: list[Weight], like: Weight) -> Weight:
    sums = {
        key: sum((getattr(each, key) for each in weights), np.zeros_like(getattr(like, key)))
        for key in ("initial", "gradients", "raw", "updates")
    }
    name = "".join(
        [each.name for each in weights[:1]] + [f" and {len(weights) - 1} more" for _ in weights[1:2]]
    )
    return [*weights, like][0].model_copy(update={**sums, "name": name, "size": sum(w.size for w in weights)})


def pair_untrained(expected: Double, actual: Double) -> dict[str, tuple[Untrained | None, Untrained | None]]:
    """By name. Those that were renamed are pooled by the last part of their names."""
    old, new = expected.untrained, dict(actual.untrained)
    for name in (name for name in old if name in actual.unchanged):
        values = np.broadcast_to(old[name].values[0], old[name].values.shape)
        new[name] = old[name].model_copy(update={"values": values})
    pairs: dict[str, tuple[Untrained | None, Untrained | None]] = {}
    if old.keys() <= new.keys():
        return {name: (old.get(name), each) for name, each in new.items()}
    for name, like in (new | old).items():
        kind = like.in_copy or name.rpartition(".")[2]
        alike = [
            [each for own, each in side.items() if (each.in_copy or own.rpartition(".")[2]) == kind]
            for side in (old, new)
        ]
        first, second = (
            like.model_copy(update={"values": sum(each.values for each in side)}) if side else None
            for side in alike
        )
        pairs["the copy of the model" if like.in_copy else f"every {kind}"] = first, second
    return pairs
