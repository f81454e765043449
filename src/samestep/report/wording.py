"""The sentences that all forms of the report share, as plain text."""

from dataclasses import dataclass, field

from samestep.judge.report import Report
from samestep.records.status import STATUS_WORDS
from samestep.report.text import label, plural
from samestep.verify.models import CaseVerdict, Check, SideVerdict
from samestep.verify.outcome import Outcome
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
    "within_band": "inside the band",
    "run_failed": "not compared",
    "no_room": "out of memory",
    "reference_failed": "not compared",
    "baseline_missing": "missing",
    "baseline_damaged": "not readable",
    "outputs_unchecked": "outputs not checked",
    "same_work": "no more",
    "more_work": "more",
    "work_uncounted": "not counted",
}


@dataclass(frozen=True)
class Notice:
    """One reason why one or more runs did not pass."""

    run_ids: list[str]
    summary: str
    details: list[str] = field(default_factory=list)
    remedy: str | None = None
    command: str | None = None
    log_tail: list[str] | None = None
    """Absent unless the run itself failed."""

    @property
    def remedy_lead(self) -> str:
        return "If that is intended" if " accept=" in (self.remedy or "") else "To make one here"


def variables(case: CaseVerdict) -> str:
    values = case.variables.items()
    return ", ".join(f"{name}={each if isinstance(each, str) else ' '.join(each)}" for name, each in values)


def headline(report: Report) -> str:
    """The words that follow the report's outcome."""
    counts, measured = report.counts, report.counts.get("measured", 0)
    checked = plural(sum(counts.values()) - measured, "run")
    if report.outcome == "measured":
        return f"{plural(measured, 'run')} measured. Nothing was checked."
    more = f" {measured} more {'was' if measured == 1 else 'were'} only measured." if measured else ""
    if report.outcome == "pass":
        return f"{counts['pass']} of {checked} passed.{more}"
    parts = f"{counts['fail']} failed, {counts['inconclusive']} inconclusive, {counts['pass']} passed"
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


def speed_word(check: SpeedCheck) -> str:
    """The verdict, followed by the result of an `at_least` gate whose limit is not 1."""
    if check.reason == "numerics_diverged":
        return "does not count"
    if check.reason == "disturbed":
        return "disturbed"
    # A gate can be decided while the verdict is not, and then only the gate is named.
    gates_only = check.verdict == "inconclusive" and check.reason == "measured"
    words: list[str] = [] if gates_only else [check.verdict]
    for gate in check.gates:
        if gate.name == "at_least" and gate.limit != 1:
            lead = {"pass": "at least", "fail": "below", "inconclusive": "must reach"}[gate.outcome]
            words.append(f"{lead} {gate.limit:g}")
    return ", ".join(words) or check.verdict


def speed_brief(check: SpeedCheck) -> str:
    return "not timed" if check.relative is None else f"{phrases.figure(check)} {speed_word(check)}"


def side_notices(run_id: str, side: SideVerdict, outcome: Outcome) -> list[Notice]:
    record, found = side.record, []
    if side.disturbed and outcome == "inconclusive":
        hint = "Stop them, or name a free GPU in CUDA_VISIBLE_DEVICES. It is run again next time."
        found.append(Notice([run_id], "was disturbed: other processes used its GPUs", [hint]))
    if record.status == "skipped" and not side.ends_sweep and outcome == "inconclusive":
        found.append(Notice([run_id], f"was skipped: {record.cause}"))
    if record.status not in ("ok", "skipped") and not side.ends_sweep and outcome == "fail":
        summary = f"{STATUS_WORDS[record.status]}: {record.cause}"
        tail = record.log_tail if record.command else None
        found.append(Notice([run_id], summary, command=record.command, log_tail=tail))
    for check in side.checks():
        if check.outcome == outcome and check.reason != "run_failed":
            repeat = record.command if outcome == "fail" and check.reason != "baseline_damaged" else None
            found.append(Notice([run_id], check.summary, check.details, check.remedy, check.repeat or repeat))
    if (speed := side.speed) and speed.outcome == outcome and record.status == "ok":
        found.append(Notice([run_id], speed.summary, speed.details))
    return found


def notices(report: Report, outcome: Outcome) -> list[Notice]:
    """Sides that are inconclusive for the same reason share a notice."""
    merged: dict[object, Notice] = {}
    for run_id, side in report.sides():
        for found in side_notices(run_id, side, outcome):
            key = (found.summary, *found.details, found.remedy if outcome == "inconclusive" else run_id)
            if merged.setdefault(key, found) is not found:
                merged[key].run_ids.append(run_id)
    return list(merged.values())


def traced(report: Report) -> list[tuple[str, str, Check]]:
    """The checks that further runs measured, each with its run and a title."""
    return [
        (run_id, f"{label(run_id)} against {other}", check)
        for run_id, side in report.sides()
        for other, check in (("reference", side.against_reference), ("baseline", side.against_baseline))
        if check and check.phases
    ]


def named_checks(side: SideVerdict) -> list[tuple[str, Check]]:
    """The checks of its numbers."""
    named = {"reference": side.against_reference, "baseline": side.against_baseline, **side.other_checks}
    return [(name, check) for name, check in named.items() if check and name != "work"]


def subject(notice: Notice) -> str:
    """The run or runs that a notice is about, as the subject of its summary."""
    count = len(notice.run_ids)
    return label(notice.run_ids[0]) if count == 1 else f"each of {count} runs"
