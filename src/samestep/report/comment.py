"""comment.md: the report as a pull request comment, in the style of OneFlow's "Speed stats"."""

from collections import Counter

from samestep.common import paths
from samestep.judge.report import Report
from samestep.report import wording
from samestep.report.markdown import fenced
from samestep.report.text import spelt
from samestep.verify.models import CaseVerdict, SideVerdict
from samestep.verify.outcome import Outcome
from samestep.verify.speed import cause_phrases, phrases, work_phrases
from samestep.verify.speed.models import SideSpeed, SpeedCheck

# GitHub takes 65,536 characters. Bytes are counted, which are never fewer.
LIMIT = 65_536
_FRAME = 1000
_LONGEST_LINE = 400
_MOST_CHANGES = 30
_PROBLEMS = ("fail", "inconclusive")
_MARKS: dict[Outcome, str] = {"fail": "❌", "inconclusive": "❔", "pass": "✔️", "measured": "📏"}


def to_comment(report: Report) -> str:
    sides = [(case, side) for case in report.cases for side in case.sides]
    shown = [
        (case, side) for case, side in sides if side.speed or _accepted(side) or side.outcome in _PROBLEMS
    ]
    shown.sort(key=lambda each: (list(_MARKS).index(each[1].outcome), each[1].speed is None))
    changes = wording.baseline_changes(report)
    if more := changes[_MOST_CHANGES:]:
        changes[_MOST_CHANGES:] = [f"and {len(more)} more, which {paths.REPORT_MARKDOWN} lists"]
    blocks = [_text([*changes, *([""] if changes else []), "Speed stats:", *_devices(report)])]
    for case, side in shown:
        if len(fenced("\n\n".join([*blocks, block := _text(_block(case, side))])).encode()) > LIMIT - _FRAME:
            break
        blocks.append(block)
    text = f"### {_MARKS[report.outcome]} {report.outcome.upper()}: {wording.headline(report)}\n\n"
    text += fenced("\n\n".join(blocks)) + "\n"
    if cut := Counter(side.outcome for _, side in shown[len(blocks) - 1 :]):
        counts = ", ".join(f"{count} {_MARKS[outcome]}" for outcome, count in cut.items())
        text += f"\nLeft out for lack of room: {counts}. They are in `{paths.REPORT_MARKDOWN}`.\n"
    return text


def _devices(report: Report) -> list[str]:
    prints = [each for _, side in report.sides() if (each := side.record.fingerprint)]
    names = {f"GPU Name: {p.gpu.name}" if p.gpu else f"CPU Name: {p.hardware.cpu}" for p in prints}
    return sorted(names, reverse=True)[:8]


def _block(case: CaseVerdict, side: SideVerdict) -> list[str]:
    name, check = f"{case.suite} {side.name}", side.speed
    variables = f", {wording.variables(case)}" if case.variables else ""
    if not (check and check.reference and check.candidate):
        found = wording.side_notices(case.run_id(side), side, side.outcome)
        summaries = [each.summary for each in found] or _accepted(side)
        lines = [f"{_MARKS[side.outcome]} {name}{variables}: {summary}" for summary in summaries]
        return lines + (work.details if (work := side.other_checks.get("work")) else [])
    # The gates of a candidate that computes something else can fail it, and never pass it.
    counted = [gate for gate in check.gates if not side.has_diverged or gate.outcome == "fail"]
    marks = {gate.name: f"{_MARKS[gate.outcome]} " for gate in counted}
    limits = {gate.name: gate.limit for gate in check.gates}
    budget = f", budget {limits['budget_ms']:g}ms" if "budget_ms" in limits else ""
    lines = [
        f"{marks.get('budget_ms', '')}{name} time: {_arithmetic(check, check.candidate, variables)}{budget}",
        f"{case.suite} reference time: {_arithmetic(check, check.reference, variables)}",
        marks.get("at_least", "") + _relative(check, check.reference, check.candidate, side.has_diverged),
    ]
    for gate in check.gates:
        if gate.name == "memory_mib":
            peak = "n/a" if gate.measured is None else f"{gate.measured:.0f}MiB"
            lines.append(f"{marks.get(gate.name, '')}Peak memory: {peak}, limit {gate.limit:g}MiB")
        elif gate.name.endswith("_at_most"):
            lines.append(marks.get(gate.name, "") + phrases.gate(gate))
    lines += [*cause_phrases.causes(check), *cause_phrases.side_costs(check)]
    if check.reference.work and check.candidate.work:
        lines += work_phrases.changes(check.reference.work, check.candidate.work) or ["Work: the same counts"]
    if work := side.other_checks.get("work"):
        lines += [
            f"{_MARKS[work.outcome]} It {work.summary}",
            *(each for each in work.details if each not in lines),
        ]
    for other, each in wording.named_checks(side):
        lines.append(f"{_MARKS[each.outcome]} Numerics against the {other}: {wording.brief(each)}")
    lines += dict.fromkeys(each.coverage.line for each in side.checks() if each.coverage)
    lines += [] if wording.named_checks(side) else ["Numerics: not checked, for lack of an optimizer"]
    return lines + [f"It {summary}" for summary in _accepted(side)] + _notes(check)


def _accepted(side: SideVerdict) -> list[str]:
    """The differences that were accepted. They pass, but a reviewer must see them."""
    return [check.summary for check in side.checks() if check.reason == "accepted"]


def _arithmetic(check: SpeedCheck, side: SideSpeed, variables: str) -> str:
    total = phrases.milliseconds(side.total_seconds)
    return f"{phrases.milliseconds(side.step_seconds)}ms (= {total}ms / {check.steps}{variables})"


def _relative(check: SpeedCheck, old: SideSpeed, new: SideSpeed, diverged: bool) -> str:
    quotient = f"{phrases.milliseconds(old.step_seconds)}ms / {phrases.milliseconds(new.step_seconds)}ms"
    parts = [f"Relative speed: {check.relative:.3f} (= {quotient})"]
    if check.interval:
        parts.append(f"{phrases.confidence(check)} interval {phrases.span(check.interval)}")
    parts.append("does not count: the numerics diverged" if diverged else wording.speed_word(check))
    return ", ".join(parts)


def _notes(check: SpeedCheck) -> list[str]:
    notes = [f"Needs about {check.seconds_needed:.0f}s more"] if check.seconds_needed else []
    if check.candidate and check.candidate.compiles:
        payoff = f", which pays off after {check.payoff_steps} steps" if check.payoff_steps else ""
        notes.append(f"Compiling takes {check.candidate.warmup_seconds:.1f}s{payoff}")
    return notes + (["Alternated as whole processes"] if check.method == "processes" else [])


def _text(lines: list[str]) -> str:
    return "\n".join(spelt(line)[:_LONGEST_LINE] for line in lines)
