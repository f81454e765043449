"""The one rule that says what an update does with each run's baseline, whatever its fingerprint."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from samestep.judge.plan.baseline import Calibrated
from samestep.verify.models import CaseVerdict, Check, SideVerdict

Action = Literal["keep", "add", "replace", "refuse"]
"""To replace takes a reason. One refusal stops the whole update."""
_UNKNOWN = ("baseline_damaged", "no_evidence", "write_refused")


@dataclass(frozen=True)
class Change:
    run_id: str
    side: SideVerdict
    action: Action
    traces: Calibrated | None = None

    @property
    def suite(self) -> str:
        return self.run_id.partition("/")[0]

    @property
    def outdates_others(self) -> bool:
        """Whether the baselines of other fingerprints go too, since they show the old numbers or work."""
        check = self.side.against_baseline
        if (
            self.action == "replace"
            and (work := self.side.other_checks.get("work"))
            and work.outcome == "fail"
        ):
            return True
        if self.action != "replace" or not check or check.agrees:
            return False
        return check.outcome == "fail" or not check.other_fingerprint


def unaccepted(side: SideVerdict) -> list[Check]:
    """The checks against a revision or a base branch that a reason would make pass."""
    of_own_baseline = (side.against_baseline, side.other_checks.get("work"))
    return [check for check in side.checks() if check.remedy and check not in of_own_baseline]


def changes(case: CaseVerdict, traces: Mapping[str, Calibrated], may_waive: bool = True) -> Iterator[Change]:
    """`traces` are the calibrated ones, by run.

    Without `may_waive`, the reason at hand may be meant for another suite. It then accepts no difference from
    a revision or a base branch, unless the side's own baseline shows the change too.
    """
    reference = case.sides[0].record
    # An intended change differs from an older revision, so that is no ground for refusing it.
    is_old = bool(reference.revision) or reference.status == "skipped"
    for side in case.sides:
        if (side.against_baseline and not side.ends_sweep) or (side.outcome == "fail" and not is_old):
            trace = traces.get(case.run_id(side))
            yield Change(case.run_id(side), side, _action(side, trace, is_old, may_waive), trace)


def _action(side: SideVerdict, trace: Calibrated | None, reference_is_old: bool, may_waive: bool) -> Action:
    own, reference = side.against_baseline, side.against_reference
    if not own or side.record.status != "ok" or own.reason in _UNKNOWN:
        return "refuse"
    if reference and reference.outcome != "pass" and not reference_is_old:
        return "refuse"
    if trace and trace.obstacle:
        return "refuse"
    work = side.other_checks.get("work")
    # What a baseline lacks is added without a reason, since all that it holds agrees.
    is_incomplete = own.reason == "baseline_incomplete" or bool(work and work.reason == "work_uncounted")
    has_changed = own.outcome != "pass" and own.reason != "baseline_incomplete"
    if side.baseline and (has_changed or (work and work.reason == "more_work")):
        return "replace"
    is_new = not side.baseline or bool(side.baseline.differences(side.record))
    # A first baseline may differ from a revision without a reason. The report fails until it has one.
    if may_waive and any(check is not reference or not is_new for check in unaccepted(side)):
        return "replace"
    lacks = side.baseline and (side.baseline.lacks_runs or side.baseline.lacks_seeds)
    return "add" if is_new or is_incomplete or lacks else "keep"


def unrefused_suites(planned: list[Change]) -> list[str]:
    """The suites that have a baseline to store, and that only another suite's refusal holds up."""
    refused = {change.suite for change in planned if change.action == "refuse"}
    others = [change.suite for change in planned if change.action != "keep" and change.suite not in refused]
    return [*dict.fromkeys(others)] if refused else []


def allowed(planned: list[Change], accept: str | None) -> bool:
    actions = {change.action for change in planned}
    return "refuse" not in actions and (accept is not None or "replace" not in actions)
