"""Publishes the current report."""

import os
from collections.abc import Iterator
from pathlib import Path

from samestep.common import git, paths
from samestep.common.errors import UserError
from samestep.config.cases import Case
from samestep.config.load import Request
from samestep.judge.report import Report
from samestep.pipeline import step_files
from samestep.pipeline.models import CaseResult
from samestep.pipeline.steps import close_with
from samestep.publishing import bundle
from samestep.report import render
from samestep.run.privacy import Scrubber


def publish(request: str, report: Path, verdicts: list[Path], runs: list[Path]) -> None:
    asked, root = Request.model_validate_json(request), Path.cwd()
    cases = [CaseResult.load(file).case for file in verdicts]
    name, commit = asked.options.name, git.commit_of(root, "HEAD")
    bundle.file_of(root, name)
    changed = git.text(root, "status", "--porcelain", "--untracked-files=no").splitlines() if commit else []
    if not commit or (changed := changed or _untracked_code(root, runs)):
        cause = f"{changed[0][3:]} is not committed" if commit else "this project has no commit"
        why = "A report names the commit that can measure it again."
        raise UserError(f"Nothing was published: {cause}. {why}")
    rendered = render.files(judged := Report.read(report))
    sides = [side for case in cases for side in case.sides]
    named = asked.options.model_dump(include={"against", "base"}, exclude_none=True)
    commits = {option: git.require_commit(root, revision, option) for option, revision in named.items()}
    manifest = bundle.Manifest(
        commit=commit,
        options=asked.options.what_is_run() | commits,
        revisions={side.rev: side.job.revision for side in sides if side.rev and side.job.revision},
        rendered={path: bundle.sha256(content) for path, content in rendered.items()},
    )
    files = rendered | {bundle.CONFIG: (root / asked.file).read_bytes()} | dict(_logs(root, cases))
    pointer = bundle.store(root, name, bundle.Bundle(manifest, files))
    folders = [name for name in (paths.PUBLISHED, paths.BASELINES) if (root / name).exists()]
    close_with(
        f"Published {pointer}, whose outcome is {judged.outcome}.\n"
        f"To keep it: git add {' '.join(folders)} && git commit\n"
        f"If this branch may be squashed or rebased, keep its commit too: git tag {name} {commit[:12]}\n",
    )


def _untracked_code(root: Path, runs: list[Path]) -> list[str]:
    """The scripts that the runs used and git does not know, as `git status` would list them."""
    untracked = set(git.text(root, "ls-files", "-z", "--others", "--exclude-standard").split("\0"))
    used = {path for run in runs for _, path, _ in step_files.read(run)["dependencies"]}
    return [f"?? {path}" for path in sorted(used & untracked) if path.endswith((".py", ".sh"))]


def _logs(root: Path, cases: list[Case]) -> Iterator[tuple[str, bytes]]:
    """Each run's log, cleared of secrets as the report's quotations are."""
    for case in cases:
        for side in case.sides:
            log = root / paths.RUN_LOG.format(run=case.run_id(side))
            scrubber = Scrubber(side.job, root, os.environ | side.job.env)
            for file in sorted([*log.parent.glob(log.name), *log.parent.glob(f"{side.name}+*.log")]):
                text = scrubber.text(file.read_bytes().decode(errors="surrogateescape"))
                yield str(file.relative_to(root / paths.RESULTS)), text.encode(errors="surrogateescape")
