"""What the page shows of one case."""

from dataclasses import dataclass

from samestep.judge.report import Report
from samestep.report import names, story, wording
from samestep.report.contrast import Contrast, Words, briefly, command_changes, contrast
from samestep.report.sections import Plot, Section
from samestep.report.text import figure, plural
from samestep.verify.models import CaseVerdict, Check, SideVerdict, UsedBaseline
from samestep.verify.outcome import gravity
from samestep.verify.speed import cause_phrases

_TITLES = {
    "reference": "Numerics",
    "baseline": "Baseline",
    "base": "Base branch",
    "eager": "Responses",
    "resume": "Resuming",
    "check": "Repeats, and is finite",
    "work": "Work",
}
_HEADED = {"fail": "failed", "pass": "passed", "inconclusive": "not decided"}


@dataclass(frozen=True)
class CheckView:
    title: str
    standing: str
    summary: str
    details: list[str]
    coverage: str | None
    commands: list[tuple[str, str]]
    plots: list[Plot]


@dataclass(frozen=True)
class SideView:
    run: str
    verdict: SideVerdict
    facts: str
    checks: list[CheckView]
    contrasts: list[tuple[str, Contrast, bool]]
    """With what each is against, and whether it may explain a difference and so is shown unfolded."""


@dataclass(frozen=True)
class CaseView:
    id: str
    name: str
    outcome: str
    sides: list[SideView]
    plots: list[Plot]
    lacks_plots: bool
    commands: list[tuple[str, str]]

    @property
    def standings(self) -> list[str]:
        """The entries of the filter's menu that find it."""
        is_accepted = any(check.standing == "accepted" for side in self.sides for check in side.checks)
        return [self.outcome, *["accepted"] * is_accepted]

    @property
    def words(self) -> str:
        """What the filter searches."""
        claims = [f"{check.standing} {check.summary}" for side in self.sides for check in side.checks]
        sides = [f"{side.verdict.name} {wording.side_brief(side.verdict)}" for side in self.sides]
        return " ".join([self.name, _HEADED.get(self.outcome, ""), *dict.fromkeys(sides + claims)])


class Views:
    def __init__(self, report: Report, sections: list[Section]) -> None:
        self._report, self._code = report, story.code_by_run(report)
        self._sides = dict(report.sides())
        self._references = {names.case_id(case): case.sides[0] for case in report.cases}
        self._plots: dict[str, list[Plot]] = {}
        for plot in (plot for section in sections for plot in section.plots):
            self._plots.setdefault(plot.about, []).append(plot)

    def plots(self, about: str) -> list[Plot]:
        return self._plots.get(about, [])

    def proof(self, notice: story.Notice) -> Plot | None:
        """The one plot that shows best what the notice says, if any shows it."""
        own, side = self.plots(f"{notice.run}/{notice.kind}"), self._sides[notice.run]
        if not (check := wording.kinds(side).get(notice.kind)):
            return own[0] if own else None
        telling = [plot for plot in own if plot.shows_difference]
        losses = self.plots(notice.run.rpartition("/")[0]) if check.largest_difference else []
        return next(iter([*telling, *(plot for plot in losses if plot.shows_difference)]), None)

    def command_changes(self, notice: story.Notice) -> list[Words]:
        """The words in which its command differs from that of the run which the notice compares it with."""
        side, first = self._sides[notice.run], self._references[notice.run.rpartition("/")[0]]
        others: dict[str, SideVerdict | UsedBaseline | None]
        others = {"reference": first, "speed": first, "baseline": side.baseline}
        other = others.get(notice.kind)
        return briefly(command_changes(other.record, side.record)) if other else []

    def case(self, case: CaseVerdict) -> CaseView:
        sides = sorted([*case.sides[1:], case.sides[0]], key=lambda side: -gravity(side.outcome))
        plots = self.plots(own := names.case_id(case))
        return CaseView(
            id=own,
            name=names.of_case(case),
            outcome=case.outcome,
            sides=[self._side(case, side) for side in sides],
            plots=plots,
            lacks_plots=not plots and any(side.record.losses for side in sides),
            commands=wording.with_leads(("Repeat this case", story.repeat_command(self._report, case))),
        )

    def _side(self, case: CaseVerdict, side: SideVerdict) -> SideView:
        run = case.run_id(side)
        checks = [self._check(case, run, kind, check) for kind, check in wording.kinds(side).items()]
        if speed := side.speed:
            details = [*dict.fromkeys([*cause_phrases.causes(speed), *speed.details])]
            plots = self.plots(f"{run}/speed")
            checks.append(CheckView("Speed", speed.outcome, speed.summary, details, None, [], plots))
        others = {"reference": case.sides[0].record} if side is not case.sides[0] else {}
        others |= {"baseline": side.baseline.record} if side.baseline else {}
        contrasts = []
        for against, other in others.items():
            change = self._code.get((run, against))
            if found := contrast(other, side.record, against, change):
                matches = (check := side.against_baseline) and check.outcome == "pass"
                contrasts.append((against, found, against == "reference" or not matches))
        return SideView(run, side, _facts(side), checks, contrasts)

    def _check(self, case: CaseVerdict, run: str, kind: str, check: Check) -> CheckView:
        coverage = check.coverage.line if check.coverage else None
        repeat = check.repeat if story.prefers_own_repeat(self._report, case) else None
        return CheckView(
            title="Convergence" if check.convergence else _TITLES.get(kind, kind),
            standing=wording.standing(check),
            summary=check.summary,
            details=[line for line in check.details if line != coverage],
            coverage=coverage,
            commands=wording.with_leads(("Repeat", repeat), wording.remedy(check)),
            plots=self.plots(f"{run}/{kind}"),
        )


def _facts(side: SideVerdict) -> str:
    record = side.record
    if record.status != "ok":
        return wording.side_brief(side) + (f": {record.cause}" if record.cause else "")
    parts = (
        [f"{plural(len(record.losses), 'step')} to a loss of {record.losses[-1]:.9g}"]
        if record.losses
        else []
    )
    parts += [f"{figure(record.timing.mean_step_seconds * 1000)} ms a step"] if record.timing else []
    parts += ["disturbed by other processes on its GPUs"] if record.is_disturbed else []
    return ", ".join(parts)
