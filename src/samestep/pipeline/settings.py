"""The small files that tell the steps what the config asks for: one for each case, and the report's.

Snakemake reruns all that follows from one of them when its content changes.
"""

import contextlib
import functools
from pathlib import Path

import yaml

import samestep
from samestep.common import git, paths
from samestep.common.files import digest, file_digest
from samestep.config.cases import Remedies, Side
from samestep.config.load import DEFAULT_FILES, Request
from samestep.pipeline.models import CaseSettings, ReportSettings

REPORT = "report"


class Settings:
    """Derives each file's content from a request. It writes nothing."""

    def __init__(self, root: Path, request: Request) -> None:
        self._root, self.request, options = root, request, request.options
        self.against = options.against and git.require_commit(root, options.against, "--config against")
        base = options.base and git.require_commit(root, options.base, "--config base")
        self._fork = base and git.fork_point(root, base)
        self._base = None
        if self._fork:
            from samestep.baselines.base_branch import BaseBranch  # Here, because it imports numpy.

            self._base = BaseBranch(root, self._fork, request.with_baselines, self._suites())
        self.cases = {case.id: self._base.bind(case) if self._base else case for case in request.cases}

    def side(self, run_id: str) -> Side:
        case_id, _, name = run_id.rpartition("/")
        return next(side for side in self.cases[case_id].sides if side.name == name)

    def of_case(self, case_id: str) -> CaseSettings:
        case, command = self.cases[case_id], functools.partial(self.request.command, "update_baselines")
        remedies = Remedies(make=command(), accept=command(suite=case.suite, accept="the reason"))
        return CaseSettings(case=case, remedies=remedies, against=self.against, code=_code_digest())

    def of_report(self) -> ReportSettings:
        root, request, options, file = self._root, self.request, self.request.options, Path(self.request.file)
        history = git.ask(root, "log", "-1", "--format=%H", "--", paths.BASELINES), git.is_shallow(root)
        name = file.name if file.is_absolute() else request.file
        whole = {"file": name, "options": options.model_copy(update={"suite": None, "case": None})}
        against = options.model_dump(include={"against"}, exclude_none=True)
        return ReportSettings(
            config_file=name,
            command=request.model_copy(update=whole).command("report", **against),
            selection=", ".join(filter(None, [options.suite, options.case])) or None,
            strict=request.strict,
            against=options.against,
            base=options.base,
            baseline_changes=self._base.changes() if self._base else [],
            experiment=options.experiment,
            serving_folder=request.serving_folder,
            state=digest([*self.cases], history),
        )

    def _suites(self) -> set[str]:
        """The selected suites, and those that the config had on the base branch."""
        names = DEFAULT_FILES if self.request.file in DEFAULT_FILES else [self.request.file]
        suites = {case.suite for case in self.request.cases}
        for text in (git.ask(self._root, "show", f"{self._fork}:./{name}") or "" for name in names):
            with contextlib.suppress(yaml.YAMLError, LookupError, TypeError):
                suites |= set(yaml.load(text, Loader=yaml.BaseLoader)["suites"])
        return suites


@functools.cache
def _code_digest() -> str:
    """Of samestep's own source, so that an upgrade judges everything again."""
    files = sorted(Path(samestep.__file__).parent.rglob("*"))
    return digest([file_digest(file) for file in files if file.suffix in (".py", ".jinja", ".css", ".js")])
