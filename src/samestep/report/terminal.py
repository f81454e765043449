"""The summary that each target prints when it ends."""

from collections import Counter
from collections.abc import Iterable, Sequence

from samestep.claims.verdicts import Reproduction
from samestep.common import paths
from samestep.judge.promotion import Change, unaccepted
from samestep.judge.report import Report
from samestep.report import overview, tables
from samestep.report.story import Notice, chapters, side_notices
from samestep.report.text import aligned, headed, label, paragraphs, plural
from samestep.report.wording import brief, headline, remedy
from samestep.verify.models import CaseVerdict, Check
from samestep.verify.outcome import Outcome
from samestep.verify.speed.models import SpeedCheck

_LOG_LINES = 5
_MOST_NOTICES = 10


def summary(report: Report) -> str:
    blocks = []
    for chapter in chapters(report):
        blocks += [_notice_lines(chapter.standing.upper(), each) for each in chapter.notices[:_MOST_NOTICES]]
        if more := chapter.notices[_MOST_NOTICES:]:
            blocks.append([f"{chapter.standing.upper()}  {len(more):,} more, which the report lists"])
        blocks.append(chapter.preface)
    rows = []
    for suite in overview.suites(report):
        rows.append([suite.outcome.upper(), suite.name, suite.gist])
        rows += [["", "", suite.coverage]] if suite.coverage else []
    where = f"Report: {paths.REPORT_HTML} and {paths.REPORT_MARKDOWN}"
    end = [f"{report.outcome.upper()}: {headline(report)}", *_if_strict(report.outcome, report.strict), where]
    return paragraphs([*blocks, aligned(rows), end])


def _if_strict(outcome: Outcome, strict: bool) -> list[str]:
    return ["That is an error. To allow it: --config strict=false"] * (strict and outcome == "inconclusive")


def comparison(checks: Iterable[Check | SpeedCheck], who: str = "the candidate") -> str:
    return paragraphs(
        [headed(f"{each.outcome.upper()}  {who} {each.summary}", each.details) for each in checks]
    )


def reproduction(report: Reproduction, strict: bool) -> str:
    rows, findings = [], []
    for claims in report.claims:
        counts = Counter(figure.words for figure in claims.figures)
        verdicts = ", ".join(f"{count} {words}" for words, count in counts.items())
        rows.append([claims.outcome.upper(), claims.title, verdicts])
        for each in claims.figures:
            if each.verdict == "different":
                figures = f"published {each.published}, computed {each.shown or 'nothing'}"
                findings.append(f"{claims.title} / {each.name}: {figures}. {each.note}".rstrip())
            elif each.verdict == "unavailable":
                findings.append(f"{claims.title}: {each.note}")
    end = [f"{report.outcome.upper()}: {report.headline}", *_if_strict(report.outcome, strict)]
    return paragraphs([aligned(rows), list(dict.fromkeys(findings)), [*end, f"Report: {paths.REPRODUCTION}"]])


def promotion(
    cases: list[CaseVerdict], changes: list[Change], applied: bool, accept_command: str, given_reason: bool
) -> str:
    """`given_reason` says whether every new baseline got a reason, and not only those that replace one."""
    if not changes:
        return "Nothing to do: these runs have no baselines, or were skipped.\n"
    counts = Counter(change.action for change in changes)
    if refused := [change for change in changes if change.action == "refuse"]:
        blocks = [_notice_lines("FAIL", each) for change in refused for each in _why_refused(change)]
        lead = f"Nothing was changed: {plural(len(refused), 'run')} cannot be promoted."
        return paragraphs([*blocks, [lead]])
    made = [each for each in changes if each.action != "keep"]
    rows = [[each.action, label(each.run_id), _change_notes(each)] for each in made]
    # A revision that does not run stops no update, but it will fail the next report.
    blocks = [
        _notice_lines("WARNING", notice)
        for case in cases
        for side in case.sides
        if side.record.status != "ok"
        for notice in side_notices(case.run_id(side), side, "fail")
    ]
    blocks.append(aligned(rows))
    if not applied:
        lead = f"Nothing was changed: {plural(counts['replace'], 'baseline')} would be replaced."
        return paragraphs([*blocks, [f"{lead} To accept that:", f"  {accept_command}"]])
    blocks += [
        _notice_lines("NOT ACCEPTED", _about(change, check.summary, fix=remedy(check)))
        for change in changes
        if change.action != "replace" and not given_reason
        for check in unaccepted(change.side)
    ]
    end = [f"Baselines: {counts['add']} added, {counts['replace']} replaced, {counts['keep']} unchanged."]
    end += ["To keep them, commit baselines/ together with the code that they show."] if rows else []
    return paragraphs([*blocks, end])


def table_lines(table: tables.Table) -> list[str]:
    lines = aligned([[name for name, _ in table.columns], *(row.cells for row in table.rows)])
    return [*filter(None, [table.title, *(lines if table.rows else []), table.note])]


def _notice_lines(mark: str, found: Notice) -> list[str]:
    lines = [*found.details, *(f"| {line}" for line in (found.log_tail or [])[-_LOG_LINES:])]
    if found.log_tail is not None:
        lines.append(f"Log: {paths.RUN_LOG.format(run=found.run)}")
    lines += [f"{lead}: {command}" for lead, command in found.commands]
    lines += [found.advice] if found.advice else []
    return headed(f"{mark}  {found.subject} {found.summary}", lines)


def _about(
    change: Change, summary: str, details: Sequence[str] = (), fix: tuple[str, str] | None = None
) -> Notice:
    return Notice({change.run_id: label(change.run_id)}, "baseline", summary, [*details], fix)


def _why_refused(change: Change) -> list[Notice]:
    found = [each for each in side_notices(change.run_id, change.side, "fail") if not each.remedy]
    if (check := change.side.against_reference) and check.outcome == "inconclusive":
        found.append(_about(change, check.summary, check.details))
    if obstacle := change.traces and change.traces.obstacle:
        found.append(_about(change, obstacle.summary, obstacle.details))
    return found


def _change_notes(change: Change) -> str:
    check, notes = change.side.against_baseline, []
    if check and change.side.baseline and (check.outcome != "pass" or check.other_fingerprint):
        notes.append(brief(check) + (" against another fingerprint's" if check.other_fingerprint else ""))
    if check and change.action == "replace" and check.largest_difference:
        notes.append(f"losses differ by up to {check.largest_difference:.1e}")
    if (work := change.side.other_checks.get("work")) and work.reason == "more_work":
        notes.append(work.summary)
    for each in unaccepted(change.side):
        other = "reference" if each is change.side.against_reference else "base branch"
        notes.append(f"differs from the {other}")
    if change.outdates_others:
        notes.append("any baselines of other machines are removed")
    return ", ".join(notes)
