"""Pairs the tensors of two traces."""

from samestep.records.trace import Trace
from samestep.verify.openloop import measures as m


def renames(expected: Trace, actual: Trace) -> dict[str, str]:
    """Maps each renamed parameter to its name in `expected`. They are paired by shape and initial value."""
    if len(shared_parameters(expected, actual)) == len(expected.parameters) == len(actual.parameters):
        return {}
    free, found = dict(expected.parameters), {}
    for name, new in actual.parameters.items():
        distances = {
            other: float(m.distance(old.initial, new.initial)[0])
            for other, old in free.items()
            if old.shape == new.shape
        }
        # Ties, as among zeroed biases, go by name and then by the order of forward.
        nearest = min(distances, key=lambda other: (distances[other], other != name), default=None)
        if nearest is not None and distances[nearest] <= 0.02 * m.norm(new.initial)[0]:
            found[name] = nearest
            del free[nearest]
    return {name: other for name, other in found.items() if name != other}


def shared_parameters(expected: Trace, actual: Trace) -> list[str]:
    new = actual.parameters
    return [name for name, old in expected.parameters.items() if name in new and new[name].shape == old.shape]


def trained_only_in(trace: Trace, shared: list[str]) -> list[str]:
    return [name for name in trace.parameters if name not in shared and trace.parameters[name].updates.any()]


def changing_buffers(expected: Trace, actual: Trace) -> tuple[list[tuple[str, str]], list[str]]:
    """The paired and the unpaired names of buffers that change. Constant ones show in forward anyway."""
    old, new = dict(expected.buffers), dict(actual.buffers)
    pairs = [(name, name) for name in old if name in new and old[name].shape == new[name].shape]
    for name, _ in pairs:
        del old[name], new[name]
    for name in list(old):
        alike = (other for other, buffer in new.items() if buffer.shape == old[name].shape)
        # A renamed buffer keeps its order and the last part of its name.
        if partner := next((other for other in alike if other.split(".")[-1] == name.split(".")[-1]), None):
            pairs.append((name, partner))
            del old[name], new[partner]
    # A buffer that never changed has a single row.
    pairs = [(a, b) for a, b in pairs if len(expected.buffers[a].values) + len(actual.buffers[b].values) > 2]
    return pairs, [name for name, buffer in (old | new).items() if len(buffer.values) > 1]
