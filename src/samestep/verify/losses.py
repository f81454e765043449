"""Compares the losses and final weights of two ordinary runs, which must be complete."""

from collections.abc import Iterator
from dataclasses import dataclass

from samestep.records.models import Record, relative_difference
from samestep.verify.models import Finding, Reason, unknown


@dataclass(frozen=True)
class _Pair:
    step: int
    rank: int | None
    expected: float
    actual: float

    @property
    def differs(self) -> bool:
        return self.expected.hex() != self.actual.hex()

    @property
    def relative(self) -> float:
        return relative_difference(self.expected, self.actual)

    def __str__(self) -> str:
        where = "" if self.rank is None else f" on rank {self.rank}"
        return f"Loss{where} is {self.actual!r}, not {self.expected!r} (off by {self.relative:.1e})."


def compare(expected: Record, actual: Record, other: str, tolerance: float | None = None) -> Finding:
    """`other` is what to call the expected run. Without a tolerance, any other bit is a divergence."""
    if expected.steps != actual.steps:
        summary = f"has {actual.steps} steps, and {other} has {expected.steps}"
        return unknown("steps_differ", summary, "Runs of different lengths are not compared.")
    pairs = list(_pairs(expected, actual))
    largest = max(pair.relative for pair in pairs)
    if first := next(
        (each for each in pairs if (each.relative > tolerance if tolerance else each.differs)), None
    ):
        limit = [f"The tolerance is {tolerance:g}."] if tolerance else []
        found = _diverged(
            "losses_differ", f"{other} at step {first.step}", expected, actual, str(first), *limit
        )
        return found.model_copy(update={"step": first.step, "largest_difference": largest})
    state = final_state(expected, actual, other)
    if tolerance and (state or any(pair.differs for pair in pairs)):
        return Finding(
            verdict="equivalent",
            reason="within_tolerance",
            largest_difference=largest,
            summary=f"is equivalent to {other}: losses within {largest:.1e} (tolerance {tolerance:g})",
            details=["Only the losses were judged. The final weights and buffers were not."],
        )
    return state or Finding(
        verdict="identical", reason="bitwise", largest_difference=0, summary=f"is identical to {other}"
    )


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
    return Finding(
        verdict="diverged",
        reason=reason,
        largest_difference=0,
        summary=f"diverged from {where}",
        details=[*details, *setting_hints(expected, actual)],
    )


def _pairs(expected: Record, actual: Record) -> Iterator[_Pair]:
    """Rank by rank where the ranks correspond, since differences can cancel in a mean."""
    by_rank = expected.ranks == actual.ranks > 1
    for i in range(min(expected.steps, actual.steps)):
        if by_rank:
            for rank, (old, new) in enumerate(zip(expected.rank_losses, actual.rank_losses, strict=True)):
                yield _Pair(i + 1, rank, old[i], new[i])
        else:
            yield _Pair(i + 1, None, expected.losses[i], actual.losses[i])


def setting_hints(expected: Record, actual: Record) -> list[str]:
    hints = []
    if expected.fingerprint and actual.fingerprint:
        if differences := actual.fingerprint.differences(expected.fingerprint):
            hints.append(f"The other run had {', '.join(differences)}.")
        old, new = expected.fingerprint.libraries, actual.fingerprint.libraries
        hints += [
            f"The other run had {name} {old[name]} (here {new[name]})."
            for name in sorted(old.keys() & new.keys())
            if old[name] != new[name]
        ]
    return hints
