"""The inputs and params of the rules in workflow/."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from samestep.common import paths
from samestep.config.cases import Case, Side
from samestep.judge.obligations import obligations
from samestep.pipeline import freshness
from samestep.pipeline.models import CaseSettings
from samestep.pipeline.settings import REPORT, Settings
from samestep.pipeline.steps.run import RunSettings
from samestep.run.dependencies import Changes

Inputs = Callable[[Any], list[str]]


class Rules:
    def __init__(self, workflow: Any, settings: Settings | None) -> None:
        """A cluster's node reads the Snakefile for one job. It has no `settings`, and reads their files."""
        self._workflow, self._settings, self._root = workflow, settings, Path.cwd()
        self.changes = Changes(self._root)
        self._reasons: dict[str, str | None] = {}

    @property
    def settings(self) -> Settings:
        assert self._settings, "only local rules need the whole config"
        return self._settings

    def case(self, wildcards: Any) -> Case:
        if self._settings:
            return self._settings.cases[wildcards.case]
        return CaseSettings.read(Path(paths.SETTINGS.format(name=wildcards.case))).case

    def run(self, run_id: str) -> RunSettings:
        if not self._settings:
            return RunSettings.read(Path(paths.SETTINGS.format(name=run_id)))
        side, case = self._settings.side(run_id), self._settings.cases[run_id.rpartition("/")[0]]
        return RunSettings(side.job, side.smaller, output_is_read=bool(side.log), needs_quiet=case.measures)

    def rerun_if_outdated(self, output: str) -> Inputs:
        """Adds no input. It has Snakemake make the output again if its content shows it to be out of date."""

        def check(wildcards: Any) -> list[str]:
            file = output.format_map(dict(wildcards.items()))
            return self.force(file, freshness.why_outdated(Path(file), self.changes))

        return check

    def rerun_always(self, output: str) -> Inputs:
        return lambda _: self.force(output, True)

    def rerun_if_run_outdated(self, wildcards: Any) -> list[str]:
        run_id = f"{wildcards.case}/{wildcards.side}"
        return self.force(paths.RUN.format(run=run_id), self.why_run(run_id))

    def rewrite_if_changed(self, wildcards: Any) -> list[str]:
        file = Path(paths.SETTINGS.format(name=wildcards.name))
        return self.force(
            str(file), file.exists() and file.read_text(errors="replace") != self.content(wildcards, None)
        )

    def why_run(self, run_id: str) -> str | None:
        if self._settings and run_id not in self._reasons:
            file = Path(paths.RUN.format(run=run_id))
            now = self.run(run_id).conditions(self._root) if file.exists() else None
            self._reasons[run_id] = freshness.why_outdated(file, self.changes, now)
        return self._reasons.get(run_id)

    def force(self, output: str, is_outdated: object) -> list[str]:
        # As --forcerun does. A change of `params` would go unseen under `rerun-triggers: mtime`.
        if is_outdated:
            self._workflow.dag.forcefiles.add(output)
        return []

    # Snakemake does not take a change of a param that is given the `output` for a reason to rerun.
    def because(self, wildcards: Any, output: Any) -> str:
        run_id = f"{wildcards.case}/{wildcards.side}"
        otherwise = "a smaller size ran again" if self.run(run_id).smaller else "it was forced"
        return self.why_run(run_id) or otherwise

    def content(self, wildcards: Any, output: Any) -> str:
        """What a settings file should hold."""
        name = wildcards.name
        settings = self.settings.of_report() if name == REPORT else self.settings.of_case(name)
        return json.dumps(settings.model_dump())

    def request(self, wildcards: Any) -> str:
        """For the steps that act on the whole request."""
        return self.settings.request.model_dump_json(exclude={"cases", "with_baselines"})

    def smaller_run(self, wildcards: Any) -> list[str]:
        smaller = self.run(f"{wildcards.case}/{wildcards.side}").smaller
        return [paths.RUN.format(run=smaller)] if smaller else []

    def own_run(self, wildcards: Any) -> list[str]:
        """A side that is an existing log waits for the case's other runs, which may write that log."""
        case, side = self.case(wildcards), self.settings.side(f"{wildcards.case}/{wildcards.side}")
        sides = [side] if side.is_run or side.skip else case.sides
        return [paths.RUN.format(run=case.run_id(each)) for each in sides if each.is_run]

    def case_runs(self, wildcards: Any) -> list[str]:
        case = self.case(wildcards)
        return [paths.RUN.format(run=case.run_id(side)) for side in traceable(case)]

    def records(self, wildcards: Any) -> list[str]:
        case = self.case(wildcards)
        return [paths.RECORD.format(run=case.run_id(side)) for side in case.sides]

    def smaller_records(self, wildcards: Any) -> list[str]:
        return [paths.RECORD.format(run=side.smaller) for side in self.case(wildcards).sides if side.smaller]

    def baselines(self, wildcards: Any) -> list[str]:
        case = self.case(wildcards)
        is_needed = any(each.kind in ("baseline", "base") for each in obligations(case))
        return [paths.FETCHED.format(case=case.id)] if is_needed else []

    def traces(self, wildcards: Any) -> list[str]:
        case = self.case(wildcards)
        return [paths.TRACES.format(case=case.id)] if traceable(case) else []

    def verdicts(self, _: Any) -> list[str]:
        return [paths.VERDICT.format(case=case_id) for case_id in self.settings.cases]

    def final_verdicts(self, _: Any) -> list[str]:
        cases = self.settings.cases.values()
        files = {case.id: paths.TIMED_VERDICT if case.has_speed else paths.VERDICT for case in cases}
        return [file.format(case=case_id) for case_id, file in files.items()]

    def calibrated(self, _: Any) -> list[str]:
        cases = self.settings.cases.values()
        return [paths.CALIBRATED.format(case=case.id) for case in cases if case.baseline and traceable(case)]

    def runs(self, _: Any) -> list[str]:
        cases = self.settings.cases.values()
        run_ids = [case.run_id(side) for case in cases for side in case.sides if side.is_run]
        return [paths.RUN.format(run=run_id) for run_id in run_ids]


def traceable(case: Case) -> list[Side]:
    """The sides that may need further runs: none, unless a side's model is compared with something."""
    is_compared = any(
        each.kind in ("reference", "baseline", "base", "resume", "check") for each in obligations(case)
    )
    steps = (
        ("optimizer", "forward", "batch") if case.work else ("optimizer", "forward") if is_compared else ()
    )
    return [side for side in case.sides if side.is_run and side.job.step in steps]
