"""Compares the losses and final weights of two ordinary runs, which must be complete."""

from samestep.records.models import Record, relative_difference
from samestep.verify.models import Finding, Reason, diverged, equivalent, identical, unknown


def compare(expected: Record, actual: Record, other: str, tolerance: float | None = None) -> Finding:
    """`other` is what to call the expected run. Without a tolerance, any other bit is a divergence."""
    if expected.steps != actual.steps:
        summary = f"has {actual.steps} steps, and {other} has {expected.steps}"
        return unknown("steps_differ", summary, "Runs of different lengths are not compared.")
    differences = _differences(expected, actual)
    largest = max((relative_difference(old, new) for *_, old, new in differences), default=0)
    for step, where, old, new in differences:
        relative = relative_difference(old, new)
        if not tolerance or relative > tolerance:
            details = [f"Loss{where} is {new!r}, not {old!r} (off by {relative:.1e})."]
            details += [f"The tolerance is {tolerance:g}."] if tolerance else []
            found = _diverged("losses_differ", f"{other} at step {step}", expected, actual, *details)
            return found.model_copy(update={"step": step, "largest_difference": largest})
    state = final_state(expected, actual, other)
    if tolerance and (state or differences):
        summary = f"is equivalent to {other}: losses within {largest:.1e} (tolerance {tolerance:g})"
        caveat = "Only the losses were judged. The final weights and buffers were not."
        return equivalent("within_tolerance", summary, caveat, largest_difference=largest)
    return state or identical("bitwise", f"is identical to {other}", largest_difference=0)


def final_state(expected: Record, actual: Record, other: str) -> Finding | None:
    """For runs with the same losses: the divergence in their final weights or buffers, if there is one."""
    when = f"after step {actual.loss_steps()[-1]:.0f}"
    if expected.digests.weights != actual.digests.weights:
        hint = f"All {actual.steps} losses are identical, so the change is small, or came in the last step."
        return _diverged("weights_differ", f"{other} in the weights {when}", expected, actual, hint)
    if expected.digests.buffers != actual.digests.buffers:
        hint = "Losses and weights are identical. Buffers, such as batch-norm statistics, are not."
        return _diverged("buffers_differ", f"{other} in the buffers {when}", expected, actual, hint)
    return None


def _diverged(reason: Reason, where: str, expected: Record, actual: Record, *details: str) -> Finding:
    if expected.digests.initial_weights != actual.digests.initial_weights:
        details += ("The weights differed before step 1: another seed, no seed, or another model or dtype.",)
    details += tuple(setting_hints(expected, actual))
    return diverged(reason, f"diverged from {where}", *details, largest_difference=0)


def _differences(expected: Record, actual: Record) -> list[tuple[int, str, float, float]]:
    """Each pair of losses with other bits, after its step and the words that name its rank."""
    curves = {"": (expected.losses, actual.losses)}
    # Rank by rank where the ranks correspond, since differences can cancel in a mean.
    if expected.ranks == actual.ranks > 1:
        ranks = enumerate(zip(expected.rank_losses, actual.rank_losses, strict=True))
        curves = {f" on rank {rank}": pair for rank, pair in ranks}
    return [
        (i + 1, where, old[i], new[i])
        for i in range(expected.steps)
        for where, (old, new) in curves.items()
        if old[i].hex() != new[i].hex()
    ]


def setting_hints(expected: Record, actual: Record) -> list[str]:
    hints = []
    if expected.fingerprint and actual.fingerprint:
        if differences := actual.fingerprint.differences(expected.fingerprint):
            hints.append(f"The other run had {', '.join(differences)}.")
        old, new = expected.fingerprint.libraries, actual.fingerprint.libraries
        changed = sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
        hints += [f"The other run had {name} {old[name]} (here {new[name]})." for name in changed]
    return hints
