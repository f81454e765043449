"""Each suite in a few words. That is all that the comment and the terminal say of what passed."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from samestep.judge.report import Report
from samestep.records.status import STATUS_WORDS
from samestep.report import tables, wording
from samestep.report.text import figure, plural
from samestep.verify.models import CaseVerdict, Check, SideVerdict
from samestep.verify.outcome import Outcome, gravity, worst
from samestep.verify.speed.models import SpeedCheck

_MOST_NAMED = 4
_AFTER_A_COUNT = STATUS_WORDS | {"nonfinite": "not finite"}
_LEADS = {
    "reference": "Against the reference",
    "baseline": "Baselines",
    "base": "Against the base branch",
    "eager": "Against the eager model",
    "resume": "Resuming",
    "check": "Check",
    "work": "Work",
}


@dataclass(frozen=True)
class Suite:
    name: str
    outcome: Outcome
    cases: list[CaseVerdict]
    gist: str
    coverage: str
    """What the pass that saw the least covered. Empty if nothing passed."""


def suites(report: Report) -> list[Suite]:
    """The gravest come first."""
    cases = defaultdict(list)
    for case in report.cases:
        cases[case.suite].append(case)
    made = [_suite(report, name, own) for name, own in cases.items()]
    return sorted(made, key=lambda suite: -gravity(suite.outcome))


def _suite(report: Report, name: str, cases: list[CaseVerdict]) -> Suite:
    sides = [side for case in cases for side in case.sides]
    parts = [f"{plural(len(cases), 'case')}."] if cases[1:] else []
    if broken := [s.record.status for s in sides if s.record.status != "ok" and not s.ends_sweep]:
        parts.append(f"Runs: {_counted(_AFTER_A_COUNT[status] for status in broken)}.")
    for kind, lead in _LEADS.items():
        if words := [(side.name, _word(own)) for side in sides if (own := wording.kinds(side).get(kind))]:
            parts.append(f"{lead}: {_by_side(words, kind == 'reference')}.")
    if speeds := [(side.name, side.speed) for side in sides if side.speed]:
        parts.append(f"Speed: {_speeds(speeds)}.")
    parts += _figures(report, name, sides)
    gist = " ".join(parts) or "Nothing was checked."
    return Suite(name, worst(case.outcome for case in cases), cases, gist, _least_coverage(sides))


def _word(check: Check) -> str:
    if check.reason in ("bitwise", "within_rounding", "within_tolerance", "outputs_match"):
        return check.verdict
    is_plain = check.verdict == "diverged" and check.reason not in ("accepted", "more_work", "state_lost")
    return "diverged" if is_plain and not check.convergence else wording.brief(check)


def _by_side(words: list[tuple[str, str]], may_name: bool) -> str:
    """Such as "fused equivalent, foreach identical in 3 cases", or else "3 identical, 1 equivalent"."""
    counts = Counter(words)
    if not may_name or len(counts) > _MOST_NAMED:
        return _counted(word for _, word in words) if words[1:] else words[0][1]
    has_cases = len(words) > len({name for name, _ in words})
    return ", ".join(
        f"{name} {word}" + (f" in {plural(count, 'case')}" if has_cases else "")
        for (name, word), count in counts.items()
    )


def _counted(words: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in Counter(words).items())


def _speeds(speeds: list[tuple[str, SpeedCheck]]) -> str:
    if len(speeds) == len(dict(speeds)) <= _MOST_NAMED:
        return "; ".join(f"{name} {wording.speed_brief(check)}" for name, check in speeds)
    words = _by_side([(name, wording.speed_verdict(check)) for name, check in speeds], may_name=True)
    known = [each.relative for _, each in speeds if each.relative and each.reason != "numerics_diverged"]
    missed = sum(each.outcome == "fail" for _, each in speeds)
    span = f", from {min(known):.2f}x to {max(known):.2f}x" if known else ""
    return words + span + (f"; {missed} failed" if missed else "")


def _figures(report: Report, suite: str, sides: list[SideVerdict]) -> list[str]:
    """The results of a suite that serves, scales or sweeps."""
    parts = []
    if rates := [each.throughput for side in sides for each in side.record.served]:
        parts.append(f"Serves {figure(min(rates))} to {figure(max(rates))} samples/s.")
    for series in [each for each in report.scaling if each.suite == suite][:_MOST_NAMED]:
        if last := next((each for each in series.points[::-1] if each.median_speed and not each.note), None):
            gain = f", {last.speedup:.2f} times as many as on 1n1g" if last.speedup and last.ranks > 1 else ""
            lead = f"{series.name}: " if series.name != suite else ""
            parts.append(f"{lead}{figure(last.median_speed)} samples/s on {last.topology}{gain}.")
    for sweep in [each for each in report.sweeps if each.suite == suite][:_MOST_NAMED]:
        parts.append((f"{sweep.name}: " if sweep.name != suite else "") + tables.sweep(sweep).note)
    return parts


def _least_coverage(sides: list[SideVerdict]) -> str:
    checks = [check for side in sides for _, check in wording.named_checks(side)]
    known = [check.coverage for check in checks if check.coverage]
    if not known:
        return ""
    least = min(known, key=lambda each: (each.to_end, each.followed, each.computed))
    leads = [] if all(check.coverage for check in checks) else ["where the numbers agree"]
    leads += [] if {each.line for each in known} == {least.line} else ["at the least"]
    return f"{', '.join(leads).capitalize()}: {least.line}" if leads else least.line
