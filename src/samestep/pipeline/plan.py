"""The config, expanded once, as each step of one invocation reads it."""

from pathlib import Path

from samestep.common import paths
from samestep.common.files import write_atomically
from samestep.common.stored import Stored
from samestep.config.cases import Case, Side
from samestep.config.options import Options
from samestep.verify.outcome import Outcome, Remedies


class Plan(Stored):
    config_path: str
    config_file: str
    """What to call it. A path outside the project would tell a user's name."""
    options: Options
    strict: bool
    remedies: Remedies
    claims: list[str]
    corpus: str | None
    on_cluster: bool
    baselines_from: str
    """The project's folder, here or in a checkout."""
    cases: dict[str, Case]
    outdated: dict[str, str] = {}
    """The runs to make, and why."""
    stale: set[str] = set()
    """The files to make anew, theirs included."""

    def side(self, run_id: str) -> tuple[Case, Side]:
        case_id, _, name = run_id.rpartition("/")
        case = self.cases[case_id]
        return case, next(side for side in case.sides if side.name == name)

    def final_verdict(self, case: Case) -> str:
        return (paths.TIMED_VERDICT if case.has_speed else paths.VERDICT).format(case=case.id)

    def fails_on(self, outcome: Outcome) -> bool:
        return outcome == "fail" or (self.strict and outcome != "pass")

    def write(self, path: Path) -> None:
        """Without indentation, which takes seconds for thousands of cases."""
        write_atomically(path, self.model_dump_json())
