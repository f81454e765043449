"""The tables that say why a candidate is faster or slower, and what else it costs."""

from samestep.judge.report import Report
from samestep.records.work import COUNTERS
from samestep.report import names
from samestep.report.tables import Row, Table, if_any
from samestep.report.text import figure
from samestep.verify.speed import work_phrases
from samestep.verify.speed.models import SideCost, SideSpeed


def causes(report: Report) -> list[Table]:
    rows = []
    for run, name, side in names.runs(report):
        own = [*side.speed.causes, *side.speed.modules] if side.speed else []
        for each in own:
            cells = [each.name, each.phase or "a module", f"{each.seconds * 1000:+.3g}", each.source or ""]
            rows.append(Row([name, *cells], run))
    note = "What each candidate adds to a step. A module's time is also in that of its operators."
    return if_any(["Candidate", "Cause", "In", ">ms/step", "Line"], rows, note)


def costs(report: Report) -> list[Table]:
    rows = [
        Row([name, *_rates(own.candidate), _cost(own.memory, 2**20), _cost(own.first_step, 1)], run)
        for run, name, side in names.runs(report)
        if (own := side.speed) and own.candidate and own.first_step
    ]
    header = ["Candidate", ">Samples/s", ">Tokens/s", ">MFU", "Peak MiB", "Seconds to the first step"]
    return if_any(header, rows, "")


def work(report: Report) -> list[Table]:
    rows = []
    for run, name, side in names.runs(report):
        own = (
            [each.work for each in (side.speed.candidate, side.speed.reference) if each] if side.speed else []
        )
        for counter in COUNTERS:
            if len(set(amounts := [work_phrases.amount(each.counts[counter]) for each in own if each])) > 1:
                rows.append(Row([name, work_phrases.name_of(counter), *amounts], run))
    return if_any(
        ["Candidate", "Work", ">Count", ">The reference's"], rows, "The counts of work that differ."
    )


def _rates(side: SideSpeed) -> list[str]:
    rates = [figure(each) if each else "" for each in (side.samples_per_second, side.tokens_per_second)]
    return [*rates, f"{side.mfu:.1%}" if side.mfu else ""]


def _cost(cost: SideCost | None, unit: int) -> str:
    return (
        f"{figure(cost.candidate / unit)} against {figure(cost.reference / unit)}: {cost.verdict}"
        if cost
        else ""
    )
