"""The sentences that all forms of the report share, as plain text."""

from samestep.judge.code import CodeChange
from samestep.judge.report import Report
from samestep.records.status import STATUS_WORDS
from samestep.report import names
from samestep.report.text import label, plural
from samestep.run.privacy import HIDDEN
from samestep.verify.models import Check, SideVerdict
from samestep.verify.outcome import gravity
from samestep.verify.speed import phrases
from samestep.verify.speed.models import SpeedCheck

# The reasons whose own name is not clear enough for a table.
_BRIEF = {
    "weights_differ": "diverged in the weights",
    "buffers_differ": "diverged in the buffers",
    "steps_differ": "other step count",
    "not_identical": "equivalent, not identical",
    "accepted": "differs, accepted",
    "dropout_differs": "other dropout masks",
    "parameters_differ": "other parameters",
    "outside_trace": "differs outside the trace",
    "not_traceable": "differs, not traceable",
    "too_short": "too few steps",
    "as_printed": "identical as printed",
    "loss_unjudged": "a loss was not judged",
    "within_band": "inside the band",
    "run_failed": "not compared",
    "no_room": "out of memory",
    "reference_failed": "not compared",
    "baseline_missing": "missing",
    "baseline_incomplete": "incomplete",
    "baseline_damaged": "not readable",
    "outputs_unchecked": "outputs not checked",
    "end_undecided": "not decided over seeds",
    "same_work": "no more",
    "more_work": "more",
    "work_uncounted": "not counted",
}


def headline(report: Report) -> str:
    """The words that follow the report's outcome."""
    counts, measured = report.counts, report.counts.get("measured", 0)
    checked = plural(sum(counts.values()) - measured, "run")
    if report.outcome == "measured":
        return f"{plural(measured, 'run')} measured. Nothing was checked."
    more = f" {measured} more {'was' if measured == 1 else 'were'} only measured." if measured else ""
    if report.outcome == "pass":
        return f"{counts['pass']} of {checked} passed.{more}"
    parts = f"{counts['fail']} failed, {counts['inconclusive']} inconclusive, {counts['pass']} "
    passed = [side for _, side in report.sides() if side.outcome == "pass"]
    is_any_checked = any(kinds(side) or side.speed for side in passed)
    parts += "passed" if is_any_checked or not passed else "only served as a reference"
    return f"of {checked}, {parts}.{more}"


def baseline_changes(report: Report) -> list[str]:
    """Lines that list the baselines that this branch changed, each with its reason."""
    lines = []
    for each in report.baseline_changes:
        why = f"with the reason: {each.reason}" if each.reason else "with no reason given"
        lines.append(f"{each.change}: {label(each.run)} ({each.fingerprint}), {why}")
    return [f"Baselines that differ from those of {report.base}:", *lines] if lines else []


def brief(check: Check) -> str:
    if check.reason in ("beyond_rounding", "rounds_worse", "differs_later"):
        return f"diverged in {check.phase}" + ("" if check.step is None else f" at step {check.step}")
    if check.reason == "state_lost":
        return f"lost its {', '.join(check.lost)}"
    if check.reason == "losses_differ":
        return f"diverged at step {check.step}"
    if check.reason in ("bitwise", "within_rounding", "outputs_match"):
        return check.verdict + (f" ({check.error:.1e})" if check.error else "")
    if check.reason == "within_tolerance":
        return f"equivalent ({check.largest_difference:.1e})"
    return _BRIEF.get(check.reason, check.reason.replace("_", " "))


def side_brief(side: SideVerdict) -> str:
    """The gravest of its verdicts, or else the first. Its speed follows a verdict that passed."""
    if side.record.status != "ok":
        return STATUS_WORDS[side.record.status] + (", which ends the sweep" if side.ends_sweep else "")
    found = sorted(
        kinds(side).items(), key=lambda each: (-gravity(each[1].outcome), each[1].reason != "accepted")
    )
    parts = [brief(check) if kind == "reference" else f"{kind}: {brief(check)}" for kind, check in found[:1]]
    if (speed := side.speed) and not side.has_diverged:
        parts.append(f"{speed.relative:.2f}x, {speed_word(speed)}" if speed.relative else "not timed")
    return "; ".join(parts + ["disturbed"] * side.disturbed) or "ran"


def standing(check: Check) -> str:
    """Its outcome, except that a difference which was accepted is no plain pass."""
    return "accepted" if check.reason == "accepted" else check.outcome


def with_leads(*commands: tuple[str, str | None] | None) -> list[tuple[str, str]]:
    """The commands that exist, each after the words that lead to it."""
    return [
        (f"{lead}, once you fill in {HIDDEN}" if HIDDEN in command else lead, command)
        for lead, command in filter(None, commands)
        if command
    ]


def remedy(check: Check) -> tuple[str, str] | None:
    """The command that resolves it, after the words that lead to it."""
    leads = {"baseline_missing": "To make one here", "baseline_incomplete": "To add the rest"}
    return (leads.get(check.reason, "If that is intended"), check.remedy) if check.remedy else None


def changed_files(change: CodeChange) -> str:
    files = [each.name + (f" (+{each.added} -{each.removed})" if each.lines else "") for each in change.files]
    more = f" and {change.unlisted} more" if change.unlisted else ""
    since = f" from commit {change.since[:12]}" if change.since else ""
    return f"Code that differs{since}: {', '.join(files)}{more}."


def speed_verdict(check: SpeedCheck) -> str:
    if check.relative is None:
        return "not timed"
    if check.reason == "numerics_diverged":
        return "does not count"
    if check.reason == "disturbed":
        return "disturbed"
    # A gate can be decided while the verdict is not.
    return (
        "no clear difference"
        if (check.verdict, check.reason) == ("inconclusive", "measured")
        else check.verdict
    )


def speed_floor(check: SpeedCheck) -> str:
    """The result of an `at_least` gate whose limit is not 1."""
    if check.reason in ("numerics_diverged", "disturbed"):
        return ""
    leads = {"pass": "meets", "fail": "misses", "inconclusive": "may miss"}
    gates = [gate for gate in check.gates if gate.name == "at_least" and gate.limit != 1]
    return f"{leads[gates[0].outcome]} its minimum of {gates[0].limit:g}x" if gates else ""


def speed_word(check: SpeedCheck) -> str:
    return ", ".join(filter(None, [speed_verdict(check), speed_floor(check)]))


def speed_brief(check: SpeedCheck) -> str:
    return "not timed" if check.relative is None else f"{phrases.figure(check)}, {speed_word(check)}"


def traced(report: Report) -> list[tuple[str, str, str, Check]]:
    """The checks that further runs measured, each with its run, its kind and a title."""
    return [
        (run_id, kind, f"{name} against {kind}", check)
        for run_id, name, side in names.runs(report)
        for kind, check in (("reference", side.against_reference), ("baseline", side.against_baseline))
        if check and check.phases
    ]


def kinds(side: SideVerdict) -> dict[str, Check]:
    """Its checks, apart from speed, by their kind."""
    named = {
        "reference": side.against_reference,
        "eager": side.against_eager,
        "baseline": side.against_baseline,
    }
    return {kind: check for kind, check in (named | side.other_checks).items() if check}


def named_checks(side: SideVerdict) -> list[tuple[str, Check]]:
    """The checks of its numbers."""
    return [(kind, check) for kind, check in kinds(side).items() if kind not in ("eager", "work")]
