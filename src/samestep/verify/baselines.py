"""The stored baselines of one side, and the choice among them."""

from samestep.common.stored import Stored
from samestep.records.fingerprint import Fingerprint
from samestep.records.models import Record
from samestep.records.seed_runs import SeedRun
from samestep.records.trace import Trace
from samestep.records.work import Work
from samestep.verify.models import UsedBaseline

# A virtual machine's memory size drifts between boots.
_MEMORY_DRIFT = 1.05


class StoredBaseline(UsedBaseline):
    digest: str
    traces: list[Trace] = []
    seeds: list[SeedRun] = []

    @property
    def work(self) -> Work | None:
        return next((each.work for each in self.traces if each.work), None)

    def must_fit_on(self, machine: Fingerprint | None) -> bool:
        """Whether the machine should have the memory for this run: it has as much, on the same device."""
        own = self.record.fingerprint
        if not (own and machine):
            return True
        return own.device == machine.device and own.memory < machine.memory * _MEMORY_DRIFT


class Baselines(Stored):
    """A side's baselines: one for each numeric fingerprint."""

    versions: list[StoredBaseline] = []
    damage: list[str] = []
    """What is wrong with those that cannot be read."""

    def nearest(self, record: Record) -> StoredBaseline | None:
        """The baseline with the run's own fingerprint, or else the most alike that can judge other bits."""

        def remoteness(baseline: StoredBaseline) -> tuple[bool, int]:
            count = len(baseline.differences(record))
            return count > 0 and baseline.lacks_runs, count

        if self.damage or record.status != "ok":
            return None
        return min(self.versions, key=remoteness, default=None)


class Waiver(Stored):
    """A stored reason. It accepts the change from one commit's numbers to those of one baseline."""

    reason: str
    from_digest: str
    """The commit."""
    to_digest: str
    """The baseline's hash."""


class SideBaselines(Stored):
    current: Baselines = Baselines()
    on_base: Baselines = Baselines()
    waivers: list[Waiver] = []
