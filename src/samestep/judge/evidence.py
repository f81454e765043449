"""All that is known of a case's runs. Any part may be missing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from samestep.judge.obligations import Obligation
from samestep.records.measurement import Measurement
from samestep.records.models import Record
from samestep.records.seed_runs import SeedRun
from samestep.records.trace import Trace
from samestep.verify.baselines import Baselines, SideBaselines
from samestep.verify.convergence.models import Convergence

_NO_RECORD = Record(command="", status="unobserved", cause="it left no record", started_at="", steps=0)


class SeedsMissingError(Exception):
    def __init__(self, wanted: dict[str, int], so_far: Convergence | None) -> None:
        """`wanted` is how many runs each side needs for the next look. `so_far` is the last one's result."""
        self.wanted, self.so_far = wanted, so_far


@dataclass(frozen=True)
class Evidence:
    """The mappings are by the side's name."""

    records: Mapping[str, Record]
    baselines: Mapping[str, SideBaselines] = field(default_factory=dict)
    traces: Mapping[str, Sequence[Trace]] = field(default_factory=dict)
    measurements: Mapping[str, Measurement] = field(default_factory=dict)
    seeds: Mapping[str, Sequence[SeedRun]] = field(default_factory=dict)
    smaller: Mapping[str, Record] = field(default_factory=dict)
    """In a sweep, the records of the size before."""
    shift: int | None = None
    """What to add to the steps of a candidate's log, if the user said."""
    stored: Collection[str] = ()
    """The sides that are baselines, of which nothing more can be run."""

    def record(self, side: str) -> Record:
        """A record that is missing or incomplete counts as that of a failed run."""
        record = self.records.get(side, _NO_RECORD)
        if record.status == "ok" and not record.is_complete:
            return record.model_copy(update={"status": "unobserved", "cause": "its record is incomplete"})
        return record

    def baselines_for(self, obligation: Obligation) -> Baselines | None:
        """The baselines that the obligation compares with. None if it needs none, or none were fetched."""
        stored = self.baselines.get(obligation.side.name)
        return {"baseline": stored.current, "base": stored.on_base}.get(obligation.kind) if stored else None
