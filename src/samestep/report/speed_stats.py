"""The arithmetic of each speed verdict, in the layout of OneFlow's "Speed stats"."""

from samestep.judge.report import Report
from samestep.report import names, wording
from samestep.verify.models import CaseVerdict, SideVerdict
from samestep.verify.outcome import gravity
from samestep.verify.speed import cause_phrases, phrases, work_phrases
from samestep.verify.speed.models import SideSpeed, SpeedCheck

MARKS = {"fail": "❌", "inconclusive": "❔", "pass": "✔️", "measured": "📏", "accepted": "☑️"}


def heading(report: Report) -> list[str]:
    prints = [each for _, side in report.sides() if (each := side.record.fingerprint)]
    devices = {f"GPU Name: {p.gpu.name}" if p.gpu else f"CPU Name: {p.hardware.cpu}" for p in prints}
    return ["Speed stats:", *sorted(devices, reverse=True)[:8]]


def blocks(report: Report) -> list[list[str]]:
    """The lines for each candidate that was timed. The gravest come first."""
    sides = [(case, side) for case in report.cases for side in case.sides]
    sides.sort(key=lambda each: -gravity(each[1].outcome))
    return [lines for case, side in sides if (lines := _block(case, side))]


def _block(case: CaseVerdict, side: SideVerdict) -> list[str]:
    if not ((check := side.speed) and check.reference and check.candidate):
        return []
    name, variables = f"{case.suite} {side.name}", f", {names.variables(case)}" if case.variables else ""
    # The gates of a candidate that computes something else can fail it, and never pass it.
    counted = [gate for gate in check.gates if not side.has_diverged or gate.outcome == "fail"]
    marks = {gate.name: f"{MARKS[gate.outcome]} " for gate in counted}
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
    for other, each in wording.named_checks(side):
        lines.append(f"{MARKS[wording.standing(each)]} Numerics against the {other}: {wording.brief(each)}")
    lines += [] if wording.named_checks(side) else ["Numerics: not checked, for lack of an optimizer"]
    return lines + _notes(check)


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
