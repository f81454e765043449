"""The verdict on all cases, which is report.json. docs/report.schema.json is generated from this."""

from typing import Any, Literal, get_args

from samestep import __version__
from samestep.common.stored import Stored
from samestep.config.cases import Case
from samestep.judge.code import CodeChange
from samestep.verify.history import BaselineChange, History
from samestep.verify.models import CaseVerdict, SideVerdict
from samestep.verify.outcome import Outcome, worst
from samestep.verify.series import Scaling, Sweep, scaling, sweeps


class Report(Stored):
    """samestep's results/report.json. Later versions may add fields, and values to the enumerations."""

    format_version: Literal[1] = 1
    samestep_version: str
    outcome: Outcome
    """The worst of the cases' outcomes."""
    counts: dict[Outcome, int]
    """How many sides had each outcome."""
    config_file: str
    """Empty if two commands were compared without a config."""
    command: str = "snakemake --cores 8 report"
    """What gives these verdicts again, apart from the choice of suites and cases."""
    selection: str | None
    """The suites and cases asked for, if not all."""
    strict: bool
    """Whether an inconclusive outcome exits with an error."""
    cases: list[CaseVerdict]
    unfitting: list[CaseVerdict] = []
    """A sweep's sizes that no side had the memory for. They count toward nothing."""
    against: str | None = None
    """The tag or commit whose baselines were used, if not the current ones."""
    scaling: list[Scaling] = []
    sweeps: list[Sweep] = []
    history: list[History] = []
    base: str | None = None
    """The branch that this one would be merged into, if one was named."""
    baseline_changes: list[BaselineChange] = []
    """How the baselines differ from that branch's."""
    code_changes: list[CodeChange] = []

    @property
    def is_comparison(self) -> bool:
        return not self.config_file

    def sides(self) -> list[tuple[str, SideVerdict]]:
        """Each side of each case, with the name of its run."""
        return [(case.run_id(side), side) for case in self.cases for side in case.sides]


def make_report(judged: list[tuple[Case, CaseVerdict]], **fields: Any) -> Report:
    cases, unfitting = list[CaseVerdict](), list[CaseVerdict]()
    for _, case in judged:
        is_no_news = case.outcome == "measured" and all(side.ends_sweep for side in case.sides)
        (unfitting if is_no_news else cases).append(case)
    outcomes = [side.outcome for case in cases for side in case.sides]
    return Report(
        samestep_version=__version__,
        outcome=worst(outcomes),
        counts={outcome: outcomes.count(outcome) for outcome in get_args(Outcome)},
        cases=cases,
        unfitting=unfitting,
        scaling=scaling(judged),
        sweeps=sweeps(judged),
        **fields,
    )


def is_error(outcome: Outcome, strict: bool) -> bool:
    """Whether a gate must stop on it."""
    return outcome == "fail" or (strict and outcome == "inconclusive")


def schema() -> dict[str, Any]:
    body = Report.model_json_schema(mode="serialization")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **body}
