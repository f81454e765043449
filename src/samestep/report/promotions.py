"""The last words of `update_baselines`."""

from collections import Counter

from samestep.judge.promotion import Change, unaccepted
from samestep.records.trace import Obstacle
from samestep.report.terminal import notice_lines
from samestep.report.text import aligned, label, paragraphs, plural
from samestep.report.wording import Notice, brief, side_notices
from samestep.verify.models import CaseVerdict


def summary(
    cases: list[CaseVerdict], changes: list[Change], applied: bool, accept_command: str, given_reason: bool
) -> str:
    """`given_reason` says whether every new baseline got a reason, and not only those that replace one."""
    counts = Counter(change.action for change in changes)
    if refused := [change for change in changes if change.action == "refuse"]:
        blocks = [notice_lines("FAIL", each) for change in refused for each in _why_refused(change)]
        return paragraphs(
            [*blocks, [f"Nothing was changed: {plural(len(refused), 'run')} cannot be promoted."]]
        )
    rows = [[each.action, label(each.run_id), _notes(each)] for each in changes if each.action != "keep"]
    # A revision that does not run stops no update, but it will fail the next report.
    blocks = [
        notice_lines("WARNING", notice)
        for case in cases
        for side in case.sides
        if side.record.status != "ok"
        for notice in side_notices(case.run_id(side), side, "fail")
    ]
    blocks += [aligned(rows)] if rows else []
    if not applied:
        lead = (
            f"Nothing was changed: {plural(counts['replace'], 'baseline')} would be replaced. To accept that:"
        )
        return paragraphs([*blocks, [lead, f"  {accept_command}"]])
    blocks += [
        notice_lines("NOT ACCEPTED", Notice([change.run_id], check.summary, remedy=check.remedy))
        for change in changes
        if change.action != "replace" and not given_reason
        for check in unaccepted(change.side)
    ]
    end = [f"Baselines: {counts['add']} added, {counts['replace']} replaced, {counts['keep']} unchanged."]
    end += ["To keep them, commit baselines/ together with the code that they show."] if rows else []
    return paragraphs(
        [*blocks, end if changes else ["Nothing to do: these runs have no baselines, or were skipped."]]
    )


def _why_refused(change: Change) -> list[Notice]:
    found = [each for each in side_notices(change.run_id, change.side, "fail") if not each.remedy]
    if (check := change.side.against_reference) and check.outcome == "inconclusive":
        found.append(Notice([change.run_id], check.summary, check.details))
    if isinstance(change.trace, Obstacle):
        found.append(Notice([change.run_id], change.trace.summary, change.trace.details))
    return found


def _notes(change: Change) -> str:
    check, notes = change.side.against_baseline, []
    if check and change.side.baseline and (check.outcome != "pass" or check.other_fingerprint):
        notes.append(brief(check) + (" against another fingerprint's" if check.other_fingerprint else ""))
    if check and change.action == "replace" and check.largest_difference:
        notes.append(f"losses differ by up to {check.largest_difference:.1e}")
    for each in unaccepted(change.side):
        notes.append(
            f"differs from the {'reference' if each is change.side.against_reference else 'base branch'}"
        )
    if change.outdates_others:
        notes.append("any for other fingerprints go too")
    if isinstance(change.trace, Obstacle):
        notes.append(f"without a trace: it {change.trace.summary}")
    return ", ".join(notes)
