"""The last words of a target."""

from collections.abc import Iterable

from samestep.common import paths
from samestep.judge.report import Report
from samestep.report import tables
from samestep.report.text import aligned, label, paragraphs
from samestep.report.wording import Notice, baseline_changes, headline, notices, subject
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
    blocks = [*filter(None, [aligned(rows), *map(table_lines, measured), baseline_changes(report)])]
    blocks += [notice_lines("INCONCLUSIVE", found) for found in notices(report, "inconclusive")]
    blocks += [notice_lines("FAIL", found) for found in notices(report, "fail")]
    where = f"Report: {paths.REPORT_HTML} and {paths.REPORT_MARKDOWN}"
    return paragraphs([*blocks, [f"{report.outcome.upper()}: {headline(report)}", where]])


def comparison(checks: Iterable[Check | SpeedCheck]) -> str:
    found = [
        (check.outcome.upper(), Notice(["the candidate"], check.summary, check.details)) for check in checks
    ]
    return paragraphs([notice_lines(*each) for each in found])


def table_lines(table: tables.Table) -> list[str]:
    lines = aligned([[name for name, _ in table.columns], *(row.cells for row in table.rows)])
    return [*filter(None, [table.title, *(lines if table.rows else []), table.note])]


def _cells(side: SideVerdict) -> list[str]:
    reference, baseline, _, step, speed = tables.run_cells(side)
    empty = "-" if side.record.status == "ok" else ""
    return [*(cell or empty for cell in (reference, baseline, step)), speed]


def notice_lines(mark: str, found: Notice) -> list[str]:
    lines = [*found.details, *(f"| {line}" for line in (found.log_tail or [])[-_LOG_LINES:])]
    if found.log_tail is not None:
        lines.append(f"Log: {paths.RUN_LOG.format(run=found.run_ids[0])}")
    if found.command:
        lines.append(f"Command: {found.command}")
    if found.remedy:
        lines.append(f"{found.remedy_lead}: {found.remedy}")
    return [f"{mark}  {subject(found)} {found.summary}", *(_INDENT + line for line in lines)]
