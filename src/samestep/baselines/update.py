"""Stores the results that judge/promotion.py chose as baselines: all of them, or none."""

from pathlib import Path

from samestep.baselines import pointers
from samestep.baselines.content import Baseline, encode
from samestep.baselines.store import Store
from samestep.common.files import write_together
from samestep.judge.promotion import Change, allowed


def apply(root: Path, planned: list[Change], accept: str | None, may_waive: bool = True) -> None:
    """Without `may_waive`, only the baselines that are replaced get the reason."""
    if not allowed(planned, accept):
        raise ValueError("these changes are refused")
    contents, files, outdated = [], dict[Path, str | bytes](), set[str]()
    for change in (each for each in planned if each.action != "keep"):
        baseline = _baseline(change, accept if may_waive or change.action == "replace" else None)
        path = pointers.baseline_path(change.run_id, baseline.record.fingerprint)
        contents.append(content := encode(baseline))
        files[root / path] = content
        files[pointers.pointer_of(root / path)] = pointers.pointer_text(root / path, content, baseline.reason)
        if change.outdates_others:
            outdated |= set(pointers.tracked(root, change.run_id)) - {path}
    store = Store(root)
    if contents:
        pointers.prepare_folder(root)
    # In this order, so that wherever a kill lands, each pointer names a whole object.
    for content in contents:
        store.put(content)
    write_together(files)
    for path in outdated:
        pointers.forget(root / path)


def _baseline(change: Change, reason: str | None) -> Baseline:
    """Without a reason, it takes over that of the baseline it matched, which is another fingerprint's."""
    source, made = None if reason else change.side.baseline, change.traces
    return Baseline(
        run=change.run_id,
        reason=source.reason if source else reason,
        accepted_as=source.accepted_as if source else None,
        record=change.side.record.model_copy(update={"log_tail": []}),
        traces=made.traces if made else [],
        seeds=made.seeds if made else [],
    )
