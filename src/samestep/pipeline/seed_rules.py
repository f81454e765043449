"""The inputs of seeds.smk and looks.smk, whose checkpoints say which seeds are trained next."""

import itertools
from pathlib import Path
from typing import Any

from samestep.common import paths
from samestep.pipeline import freshness, step_files
from samestep.pipeline.rules import Rules


class SeedRules:
    def __init__(self, rules: Rules, checkpoints: Any) -> None:
        self._rules, self._checkpoints = rules, checkpoints

    def rerun_if_outdated(self, wildcards: Any) -> list[str]:
        file = paths.SEED.format(run=f"{wildcards.case}/{wildcards.side}", seed=wildcards.seed)
        now = freshness.conditions(self._rules.case(wildcards).seeded(wildcards.side), Path.cwd())
        return self._rules.force(file, freshness.why_outdated(Path(file), self._rules.changes, now))

    def earlier_look(self, wildcards: Any) -> list[str]:
        look = int(wildcards.look)
        return [self._look(wildcards.case, look - 1)] if look else []

    def seeds(self, wildcards: Any) -> list[str]:
        return [seed for file in self.earlier_look(wildcards) for seed in _wanted(wildcards.case, file)]

    def last_look(self, wildcards: Any) -> list[str]:
        if not self._rules.case(wildcards).converge:
            return []
        looks = (self._look(wildcards.case, look) for look in itertools.count())
        return [next(file for file in looks if not _wanted(wildcards.case, file))]

    def to_store(self, _: Any) -> list[str]:
        cases = self._rules.settings.cases.values()
        own = [case.id for case in cases if case.converge and case.has_baseline(case.sides[0])]
        plans = {case: self._checkpoints.plan_stored_seeds.get(case=case).output[0] for case in own}
        return [seed for case, file in plans.items() for seed in _wanted(case, file)]

    def _look(self, case: str, look: int) -> str:
        return str(self._checkpoints.look_at_seeds.get(case=case, look=str(look)).output[0])


def _wanted(case: str, file: str) -> list[str]:
    counts = step_files.read(Path(file))["wanted"].items()
    return [paths.SEED.format(run=f"{case}/{side}", seed=seed) for side, own in counts for seed in range(own)]
