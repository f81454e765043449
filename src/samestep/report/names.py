"""What a reader sees of a case or a run. Their ids are folder names, which spell a matrix badly."""

from samestep.judge.report import Report
from samestep.report.text import label
from samestep.verify.models import CaseVerdict, SideVerdict


def case_id(case: CaseVerdict) -> str:
    return f"{case.suite}/{case.name}"


def values(case: CaseVerdict) -> dict[str, str]:
    return {name: each if isinstance(each, str) else " ".join(each) for name, each in case.variables.items()}


def variables(case: CaseVerdict) -> str:
    return ", ".join(f"{name}={value}" for name, value in values(case).items())


def of_case(case: CaseVerdict) -> str:
    return f"{case.suite} ({variables(case)})" if case.variables else label(case_id(case))


def of_run(case: CaseVerdict, side: SideVerdict) -> str:
    return f"{of_case(case)} / {side.name}"


def runs(report: Report) -> list[tuple[str, str, SideVerdict]]:
    """Each side of each case, with the id and the name of its run."""
    return [(case.run_id(side), of_run(case, side), side) for case in report.cases for side in case.sides]
