"""Compares the losses and final weights of two ordinary runs that are ok."""

from collections.abc import Iterator
from dataclasses import dataclass

from samestep.records.models import Record, relative_difference
from samestep.verify.models import Check, Reason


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


def compare(expected: Record, actual: Record, other: str, tolerance: float | None = None) -> Check:
    """`other` is what to call the expected run. Without a tolerance only the same bits pass."""
    for record in (expected, actual):
        if record.status != "ok" or not 0 < len(record.losses) == record.steps:
            raise ValueError(
                f"a run that is {record.status}, with {len(record.losses)} losses, is no evidence"
            )
    pairs = list(_pairs(expected, actual))
    largest = max(pair.relative for pair in pairs)
    first = next((pair for pair in pairs if pair.differs), None)
    offending = next((pair for pair in pairs if pair.relative > tolerance), None) if tolerance else first

    def diverged(reason: Reason, summary: str, details: list[str], step: int | None = None) -> Check:
        return Check(
            verdict="diverged",
            outcome="fail",
            reason=reason,
            step=step,
            largest_difference=largest,
            summary=f"diverged from {other} {summary}",
            details=details + _hints(expected, actual),
        )

    if expected.steps != actual.steps:
        return Check(
            verdict="inconclusive",
            outcome="fail",
            reason="steps_differ",
            summary=f"has {actual.steps} steps, and {other} has {expected.steps}",
            details=["Runs of different lengths are not compared."],
        )
    if offending:
        limit = [f"The tolerance is {tolerance:g}."] if tolerance else []
        return diverged(
            "losses_differ", f"at step {offending.step}", [str(offending), *limit], offending.step
        )
    same_weights = expected.digests.weights == actual.digests.weights
    if not first and same_weights and expected.digests.buffers == actual.digests.buffers:
        return Check(
            verdict="identical",
            outcome="pass",
            reason="bitwise",
            largest_difference=0,
            summary=f"is identical to {other}",
        )
    if tolerance:
        return Check(
            verdict="equivalent",
            outcome="pass",
            reason="within_tolerance",
            largest_difference=largest,
            summary=f"is equivalent to {other}: losses within {largest:.1e} (tolerance {tolerance:g})",
            details=["Only the losses were judged. The final weights and buffers were not."],
        )
    if not same_weights:
        details = [
            f"All {actual.steps} losses are identical, so the change is small, or came in the last step."
        ]
        return diverged("weights_differ", f"in the weights after step {actual.steps}", details)
    details = ["Losses and weights are identical. Buffers, such as batch-norm statistics, are not."]
    return diverged("buffers_differ", f"in the buffers after step {actual.steps}", details)


def _pairs(expected: Record, actual: Record) -> Iterator[_Pair]:
    """Rank by rank where the ranks correspond, since differences can cancel in a mean."""
    by_rank = expected.ranks == actual.ranks > 1
    for i in range(min(expected.steps, actual.steps)):
        if by_rank:
            for rank, (old, new) in enumerate(zip(expected.rank_losses, actual.rank_losses, strict=True)):
                yield _Pair(i + 1, rank, old[i], new[i])
        else:
            yield _Pair(i + 1, None, expected.losses[i], actual.losses[i])


def _hints(expected: Record, actual: Record) -> list[str]:
    early = "The weights differed before step 1: another seed, no seed, or another model or dtype."
    return [early] * (expected.digests.initial_weights != actual.digests.initial_weights) + setting_hints(
        expected, actual
    )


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
