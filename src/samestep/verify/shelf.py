"""A side's baselines, and the choice among them."""

from dataclasses import dataclass, field, replace
from typing import Self

from samestep.records.fingerprint import Fingerprint
from samestep.records.models import Record
from samestep.records.trace import Trace
from samestep.verify.models import UsedBaseline

# A virtual machine's memory size drifts between boots.
_MEMORY_DRIFT = 1.05


@dataclass(frozen=True)
class Shelf:
    """One for each numeric fingerprint, and what is wrong with the unreadable ones."""

    baselines: list[UsedBaseline] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    traces: dict[str, Trace] = field(default_factory=dict)
    """By path, for the baselines that have one."""
    spent: set[str] = field(default_factory=set)
    """The paths of those that the reference's revision has or had. Their reasons are for older changes."""

    def without_roomier(self, here: Fingerprint) -> Self:
        """Leaves out those of another device or of more memory, whose size need not fit here."""

        def must_fit(there: Fingerprint | None) -> bool:
            return not there or (there.device == here.device and there.memory < here.memory * _MEMORY_DRIFT)

        return replace(self, baselines=[each for each in self.baselines if must_fit(each.record.fingerprint)])

    def nearest(self, record: Record) -> UsedBaseline | None:
        """That of the run's own fingerprint, or else the most alike that has a trace."""

        def remoteness(baseline: UsedBaseline) -> tuple[bool, int]:
            count = len(baseline.differences(record))
            return count > 0 and baseline.path not in self.traces, count

        return (
            None
            if self.damage or record.status != "ok"
            else min(self.baselines, key=remoteness, default=None)
        )
