"""What every form of the report tells first: what failed, what is undecided, and what was accepted."""

import dataclasses
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from samestep.judge.code import CodeChange
from samestep.judge.report import Report
from samestep.records.status import STATUS_WORDS
from samestep.report import names, wording
from samestep.report.text import label
from samestep.verify.models import CaseVerdict, Check, SideVerdict
from samestep.verify.speed import cause_phrases

Standing = Literal["fail", "inconclusive", "accepted"]
_TITLES: dict[Standing, str] = {"fail": "Failed", "inconclusive": "Not decided", "accepted": "Accepted"}
# Every other kind is a check of the numbers, and those come first.
_LATER_KINDS = {"run": 1, "work": 2, "speed": 3}
_MOST_NAMED = 3


@dataclass(frozen=True)
class Notice:
    """One reason why one or more runs did not simply pass."""

    runs: dict[str, str]
    """Their names, by their ids."""
    kind: str
    """That of the check, or `run` if it is about the run itself."""
    summary: str
    details: list[str] = field(default_factory=list)
    remedy: tuple[str, str] | None = None
    """A command that resolves it, after the words that lead to it."""
    advice: str | None = None
    """How to accept a difference for which no command does that."""
    command: str | None = None
    log_tail: list[str] | None = None
    """Absent unless the run itself failed."""

    @property
    def run(self) -> str:
        return next(iter(self.runs))

    @property
    def subject(self) -> str:
        """The run or runs, as the subject of the summary."""
        if len(self.runs) == 1:
            return self.runs[self.run]
        suites = [*dict.fromkeys(run.partition("/")[0] for run in self.runs)]
        where = f"{len(suites)} suites" if suites[_MOST_NAMED:] else ", ".join(suites)
        return f"each of {len(self.runs):,} runs in {where}"

    @property
    def commands(self) -> list[tuple[str, str]]:
        """What to do next, each with the words that lead to it."""
        lead = "Command" if self.kind == "run" else "Repeat"
        lead += f" ({self.runs[self.run]})" if len(self.runs) > 1 else ""
        return wording.with_leads((lead, self.command), self.remedy)


@dataclass(frozen=True)
class Chapter:
    standing: Standing
    notices: list[Notice]
    preface: list[str]
    """The baselines that the branch changed, in the chapter on what was accepted."""

    @property
    def title(self) -> str:
        return _TITLES[self.standing]


def chapters(report: Report) -> list[Chapter]:
    changes = wording.baseline_changes(report)
    made = [Chapter(each, _notices(report, each), changes if each == "accepted" else []) for each in _TITLES]
    return [chapter for chapter in made if chapter.notices or chapter.preface]


def side_notices(run_id: str, side: SideVerdict, standing: str, name: str | None = None) -> list[Notice]:
    record, runs, found = side.record, {run_id: name or label(run_id)}, []
    if side.disturbed and standing == "inconclusive":
        hint = "Stop them, or name a free GPU in CUDA_VISIBLE_DEVICES. It is run again next time."
        found.append(Notice(runs, "run", "was disturbed: other processes used its GPUs", [hint]))
    if record.status == "skipped" and not side.ends_sweep and standing == "inconclusive":
        found.append(Notice(runs, "run", f"was skipped: {record.cause}"))
    if record.status not in ("ok", "skipped") and not side.ends_sweep and standing == side.outcome:
        summary = f"{STATUS_WORDS[record.status]}: {record.cause}"
        tail = record.log_tail if record.command else None
        found.append(Notice(runs, "run", summary, command=record.command, log_tail=tail))
    for kind, check in wording.kinds(side).items():
        is_told = check.reason == "run_failed" and record.status != "ok"
        if wording.standing(check) == standing and not is_told:
            remedy = wording.remedy(check)
            found.append(Notice(runs, kind, check.summary, check.details, remedy, command=check.repeat))
    if (speed := side.speed) and speed.outcome == standing and record.status == "ok":
        details = dict.fromkeys([*cause_phrases.causes(speed), *speed.details])
        found.append(Notice(runs, "speed", speed.summary, [*details]))
    return found


def repeat_command(report: Report, case: CaseVerdict) -> str:
    """The command that gives the verdicts on this case alone."""
    if report.is_comparison:
        return report.command
    words = [] if "--config" in shlex.split(report.command) else ["--config"]
    words += [f"suite={case.suite}", *([f"case={case.name}"] if case.name != "default" else [])]
    return f"{report.command} {shlex.join(words)}"


def prefers_own_repeat(report: Report, case: CaseVerdict) -> bool:
    """Whether a check's `samestep compare` line is of more use than the command that repeats the case.

    For an older revision it names a checkout that another clone lacks. A comparison has the user's own flags.
    """
    return not (report.is_comparison or any(side.record.revision for side in case.sides))


def code_by_run(report: Report) -> dict[tuple[str, str], CodeChange]:
    """By the run's id and the kind of the check."""
    return {(run, change.against): change for change in report.code_changes for run in change.runs}


def _notices(report: Report, standing: Standing) -> list[Notice]:
    """Runs with the same reason share a notice. A few failures keep their own, each with its command."""
    alike: dict[object, list[Notice]] = {}
    for found in _each_notice(report, standing):
        alike.setdefault((found.summary, *found.details, found.remedy), []).append(found)
    merged = []
    for group in alike.values():
        runs = {run: name for found in group for run, name in found.runs.items()}
        is_few = standing == "fail" and not group[_MOST_NAMED:]
        merged += group if is_few else [dataclasses.replace(group[0], runs=runs)]
    return sorted(merged, key=lambda each: _LATER_KINDS.get(each.kind, 0))


def _each_notice(report: Report, standing: Standing) -> Iterator[Notice]:
    code = code_by_run(report)
    for case in report.cases:
        for side in case.sides:
            notices = side_notices(run := case.run_id(side), side, standing, names.of_run(case, side))
            for found in notices if standing == "inconclusive" else _without_repeats(notices, standing):
                if found.kind == "run":
                    yield found
                elif standing != "fail":
                    yield dataclasses.replace(found, command=None)
                else:
                    change = code.get((run, "reference" if found.kind == "speed" else found.kind))
                    own = found.command if prefers_own_repeat(report, case) else None
                    is_open = found.kind == "reference" and not found.remedy
                    yield dataclasses.replace(
                        found,
                        details=found.details + ([wording.changed_files(change)] if change else []),
                        command=own or repeat_command(report, case),
                        advice=_advice(report, side.against_reference) if is_open else None,
                    )


def _without_repeats(notices: list[Notice], standing: Standing) -> list[Notice]:
    """One change often shows against both a side's reference and its baseline. That is told once."""
    told: dict[object, Notice] = {}
    for i, found in enumerate(notices):
        is_one_change = found.details and (found.remedy or standing == "accepted")
        key = (*found.details, found.remedy) if is_one_change else i
        if (first := told.setdefault(key, found)) is not found:
            told[key] = dataclasses.replace(first, details=[*first.details, f"It also {found.summary}."])
    return [*told.values()]


def _advice(report: Report, check: Check | None) -> str | None:
    if report.is_comparison or not check:
        return None
    if check.convergence:
        return f"If that is intended, make it the reference or widen converge.margin in {report.config_file}."
    if check.verdict == "equivalent":
        return f"If that is intended, give this candidate numerics: equivalent in {report.config_file}."
    if check.verdict == "diverged":
        allow = "widen its tolerance" if check.tolerance else "give it a tolerance"
        return f"If that is intended, make it the reference or {allow} in {report.config_file}."
    return None
