"""report.json. docs/report.schema.json is generated from this."""

from typing import Any, Literal, get_args

from samestep import __version__
from samestep.stored import Stored
from samestep.verify.models import CaseVerdict
from samestep.verify.outcome import Outcome, worst


class Report(Stored):
    """samestep's results/report.json. Later versions may add fields, and values to the enumerations."""

    format_version: Literal[1] = 1
    samestep_version: str
    outcome: Outcome
    """The worst of the cases' outcomes."""
    counts: dict[Outcome, int]
    """How many sides had each outcome."""
    config_file: str
    selection: str | None
    """The suites asked for, if not all."""
    strict: bool
    """Whether an inconclusive outcome exits with an error."""
    cases: list[CaseVerdict]


def make_report(cases: list[CaseVerdict], config_file: str, selection: str | None, strict: bool) -> Report:
    outcomes = [side.outcome for case in cases for side in case.sides]
    return Report(
        samestep_version=__version__,
        outcome=worst(outcomes),
        counts={outcome: outcomes.count(outcome) for outcome in get_args(Outcome)},
        config_file=config_file,
        selection=selection,
        strict=strict,
        cases=cases,
    )


def schema() -> dict[str, Any]:
    body = Report.model_json_schema(mode="serialization")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **body}
