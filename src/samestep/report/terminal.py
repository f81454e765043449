"""The last words of a target."""

from collections import Counter
from collections.abc import Iterable

from samestep.baselines.update import Change
from samestep.common import paths
from samestep.records.trace import Obstacle
from samestep.report import tables
from samestep.report.models import Report
from samestep.report.text import aligned, label, paragraphs, plural
from samestep.report.wording import (
    Notice,
    brief,
    headline,
    notices,
    side_notices,
    subject,
)
from samestep.verify.models import Check, SideVerdict
from samestep.verify.speed.models import SpeedCheck

_LOG_LINES = 5
_INDENT = " " * 6


def summary(report: Report) -> str:
    timed = any(side.speed for _, side in report.sides())
    rows = [["", "", "against reference", "against baseline", "ms/step", "speed" if timed else ""]]
    rows += [[side.outcome.upper(), label(run_id), *_cells(side)] for run_id, side in report.sides()]
    measured = [
        *tables.serving(report),
        *map(tables.scaling, report.scaling),
        *map(tables.sweep, report.sweeps),
    ]
    blocks = [aligned(rows), *map(table_lines, measured)]
    blocks += [_notice("INCONCLUSIVE", found) for found in notices(report, "inconclusive")]
    blocks += [_notice("FAIL", found) for found in notices(report, "fail")]
    blocks.append(
        [
            f"{report.outcome.upper()}: {headline(report)}",
            f"Report: {paths.REPORT_HTML} and {paths.REPORT_MARKDOWN}",
        ]
    )
    return paragraphs(blocks)


def comparison(checks: Iterable[Check | SpeedCheck]) -> str:
    found = [
        (check.outcome.upper(), Notice(["the candidate"], check.summary, check.details)) for check in checks
    ]
    return paragraphs([_notice(*each) for each in found])


def baseline_changes(changes: list[Change], applied: bool, accept_command: str) -> str:
    counts = Counter(change.action for change in changes)
    rows = [
        [change.action, label(change.run_id), _change(change)]
        for change in changes
        if change.action in ("add", "replace") and not counts["refuse"]
    ]
    blocks = [aligned(rows)] if rows else []
    for change in changes:
        if change.action == "refuse":
            found = side_notices(change.run_id, change.side, "fail")
            if (check := change.side.against_reference) and check.outcome == "inconclusive":
                found.append(Notice([change.run_id], check.summary, check.details))
            blocks += [_notice("FAIL", each) for each in found if not each.remedy]
            if isinstance(obstacle := change.evidence, Obstacle):
                blocks.append(_notice("FAIL", Notice([change.run_id], obstacle.summary, obstacle.details)))
    if counts["refuse"]:
        end = [f"Nothing was changed: {plural(counts['refuse'], 'run')} cannot be promoted."]
    elif not applied:
        end = [
            f"Nothing was changed: {plural(counts['replace'], 'baseline')} would be replaced. To accept that:"
        ]
        end.append(f"  {accept_command}")
    elif not changes:
        end = ["Nothing to do: these runs have no baselines, or were skipped."]
    else:
        end = [f"Baselines: {counts['add']} added, {counts['replace']} replaced, {counts['keep']} unchanged."]
        end += ["To keep them, commit baselines/ together with the code that they show."] if rows else []
    return paragraphs([*blocks, end])


def _change(change: Change) -> str:
    check = change.side.against_baseline
    assert check
    if change.action == "replace":
        notes = [brief(check) if check.outcome != "pass" else "differs from the reference"]
        notes += (
            [f"losses differ by up to {check.largest_difference:.1e}"] if check.largest_difference else []
        )
        notes += ["any for other fingerprints go too"] * change.outdates_others
    else:
        notes = [f"{brief(check)} against another fingerprint's" if change.side.baseline else ""]
        if (other := change.side.against_reference) and other.outcome == "fail":
            notes.append("differs from the reference")
    if isinstance(change.evidence, Obstacle):
        notes.append(f"without a trace: it {change.evidence.summary}")
    return ", ".join(filter(None, notes))


def table_lines(table: tables.Table) -> list[str]:
    lines = aligned([[name for name, _ in table.columns], *(row.cells for row in table.rows)])
    return [*filter(None, [table.title, *lines * bool(table.rows), table.note])]


def _cells(side: SideVerdict) -> list[str]:
    reference, baseline, _, step, speed = tables.run_cells(side)
    return [*(cell or "-" * (side.record.status == "ok") for cell in (reference, baseline, step)), speed]


def _notice(mark: str, found: Notice) -> list[str]:
    lines = [*found.details, *(f"| {line}" for line in (found.log_tail or [])[-_LOG_LINES:])]
    if found.log_tail is not None:
        lines.append(f"Log: {paths.RUN_LOG.format(run=found.run_ids[0])}")
    if found.command:
        lines.append(f"Command: {found.command}")
    if found.remedy:
        lines.append(f"{found.remedy_lead}: {found.remedy}")
    return [f"{mark}  {subject(found)} {found.summary}", *(_INDENT + line for line in lines)]
