"""The config, expanded once, as each step of one invocation reads it."""

from pathlib import Path

from samestep.config.cases import Case, Side
from samestep.config.load import Request
from samestep.pipeline import paths
from samestep.pipeline.freshness import why_outdated
from samestep.run.dependencies import Changes
from samestep.stored import Stored
from samestep.verify.case import Remedies


class Plan(Stored):
    config_file: str
    selection: str | None
    strict: bool
    accept: str | None
    remedies: Remedies
    claims: list[str]
    corpus: str | None
    cases: dict[str, Case]
    outdated: dict[str, str]
    """The runs to make, and why."""

    def side(self, run_id: str) -> tuple[Case, Side]:
        case_id, _, name = run_id.rpartition("/")
        case = self.cases[case_id]
        return case, next(side for side in case.sides if side.name == name)

    def final_verdicts(self) -> list[str]:
        return [
            (paths.TIMED_VERDICT if case.has_speed else paths.VERDICT).format(case=case_id)
            for case_id, case in self.cases.items()
        ]


def make_plan(root: Path, request: Request) -> Plan:
    changes = Changes(root)
    reasons = {
        run_id: why_outdated(root / paths.RUN.format(run=run_id), side.job, root, changes)
        or (side.log and not (root / paths.RUN_LOG.format(run=run_id)).exists() and "its output is gone")
        for case in request.cases
        for side in case.sides
        if side.is_run
        for run_id in [case.run_id(side)]
    }
    return Plan(
        # A path outside the project would tell a user's name.
        config_file=Path(request.file).name if Path(request.file).is_absolute() else request.file,
        selection=request.options.suite,
        strict=request.strict,
        accept=request.options.accept,
        claims=request.claims,
        corpus=request.corpus,
        remedies=Remedies(
            make=request.command("update_baselines"),
            accept=request.command("update_baselines", accept="the reason"),
        ),
        cases={case.id: case for case in request.cases},
        outdated={run_id: str(reason) for run_id, reason in reasons.items() if reason},
    )
