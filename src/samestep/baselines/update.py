"""Promotes results to baselines: all of them, or none."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from samestep.baselines import pointers
from samestep.baselines.content import Baseline, encode
from samestep.baselines.store import Store
from samestep.common.files import write_together
from samestep.records.trace import Obstacle, Trace, TraceResult
from samestep.verify.models import CaseVerdict, SideVerdict

Action = Literal["keep", "add", "replace", "refuse"]


@dataclass(frozen=True)
class Change:
    run_id: str
    side: SideVerdict
    action: Action
    evidence: TraceResult | None = None

    @property
    def standing_reason(self) -> str | None:
        """What lets it differ from a revision now. Another fingerprint's baseline needs that too."""
        check, baseline = self.side.against_reference, self.side.baseline
        return baseline.reason if baseline and check and check.reason == "accepted" else None

    @property
    def outdates_others(self) -> bool:
        """Whether other fingerprints' baselines go too: they show what the side no longer computes."""
        check = self.side.against_baseline
        return (
            self.action == "replace"
            and check is not None
            and check.verdict not in ("identical", "equivalent")
        )


def changes(cases: Iterable[CaseVerdict], traces: Mapping[str, TraceResult]) -> list[Change]:
    """`traces` are the calibrated ones of the runs to promote."""
    planned = []
    for case in cases:
        reference = case.sides[0].record
        # To differ from an older revision is what an accepted change does.
        is_history = bool(reference.revision) or reference.status == "skipped"
        for side in case.sides:
            if (side.against_baseline and not side.ends_sweep) or (side.outcome == "fail" and not is_history):
                evidence = traces.get(case.run_id(side))
                planned.append(Change(case.run_id(side), side, _action(side, evidence, is_history), evidence))
    return planned


def _action(side: SideVerdict, evidence: TraceResult | None, reference_is_history: bool) -> Action:
    check = side.against_baseline
    if not check or side.record.status != "ok" or check.reason == "baseline_damaged":
        return "refuse"
    if side.against_reference and side.against_reference.outcome != "pass" and not reference_is_history:
        return "refuse"
    if isinstance(evidence, Obstacle) and evidence.reason != "not_traceable":
        return "refuse"
    if side.baseline is None or (side.baseline.differences(side.record) and check.outcome != "fail"):
        return "add"
    # A baseline that it passes against may still lack the reason for differing from an older revision.
    lacks_reason = side.against_reference and side.against_reference.outcome == "fail"
    return "keep" if check.outcome == "pass" and not lacks_reason else "replace"


def allowed(planned: list[Change], accept: str | None) -> bool:
    actions = {change.action for change in planned}
    return "refuse" not in actions and (accept is not None or "replace" not in actions)


def apply(root: Path, planned: list[Change], accept: str | None) -> None:
    if not allowed(planned, accept):
        raise ValueError("these changes are refused")
    contents, files = [], dict[Path, str | bytes]()
    outdated: list[str] = []
    for change in planned:
        if change.action != "keep":
            record = change.side.record.model_copy(update={"log_tail": []})
            reason = accept or change.standing_reason
            trace = change.evidence if isinstance(change.evidence, Trace) else None
            contents.append(encode(Baseline(run=change.run_id, reason=reason, record=record, trace=trace)))
            file = root / (path := pointers.baseline_path(change.run_id, record.fingerprint))
            files |= {
                file: contents[-1],
                pointers.pointer_of(file): pointers.pointer_text(file, contents[-1], reason),
            }
            outdated += set(pointers.tracked(root, change.run_id)) - {path} if change.outdates_others else []
    store = Store(root)
    if contents:
        pointers.prepare_folder(root)
    # In this order, so that wherever a kill lands, each pointer names a whole object.
    for content in contents:
        store.put(content)
    write_together(files)
    for path in outdated:
        pointers.forget(root / path)
