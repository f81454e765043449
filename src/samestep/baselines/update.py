"""Promotes results to baselines: all of them, or none."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from samestep.baselines import pointers
from samestep.baselines.content import Baseline, encode
from samestep.baselines.store import Store
from samestep.files import write_atomically
from samestep.verify.models import CaseVerdict, SideVerdict

Action = Literal["keep", "add", "replace", "refuse"]


@dataclass(frozen=True)
class Change:
    run_id: str
    side: SideVerdict
    action: Action


def changes(cases: Iterable[CaseVerdict]) -> list[Change]:
    return [
        Change(case.run_id(side), side, _action(side))
        for case in cases
        for side in case.sides
        if side.against_baseline
    ]


def _action(side: SideVerdict) -> Action:
    assert side.against_baseline
    reason = side.against_baseline.reason
    if side.record.status != "ok" or reason == "baseline_damaged":
        return "refuse"
    if side.against_reference and side.against_reference.outcome != "pass":
        return "refuse"
    if side.baseline is None:
        return "add"
    return "keep" if side.against_baseline.outcome == "pass" else "replace"


def allowed(planned: list[Change], accept: str | None) -> bool:
    actions = {change.action for change in planned}
    return "refuse" not in actions and (accept is not None or "replace" not in actions)


def apply(root: Path, planned: list[Change], accept: str | None) -> None:
    if not allowed(planned, accept):
        raise ValueError("these changes are refused")
    writes = []
    for change in planned:
        if change.action != "keep":
            record, reason = change.side.record, accept if change.action == "replace" else None
            assert record.fingerprint
            content = encode(Baseline(run=change.run_id, reason=reason, record=record))
            writes.append((root / pointers.baseline_path(change.run_id, record.fingerprint), content, reason))
    store = Store(root)
    if writes:
        pointers.prepare_folder(root)
    # In this order, so that wherever a kill lands, each pointer names a whole object.
    for _, content, _ in writes:
        store.put(content)
    for file, content, reason in writes:
        write_atomically(file, content)
        pointers.point_to(file, content, reason)
