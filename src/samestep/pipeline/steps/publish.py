"""Publishes the current report."""

import os
from collections.abc import Iterator
from pathlib import Path

from samestep.common import git, paths
from samestep.common.errors import UserError
from samestep.pipeline import runs
from samestep.pipeline.plan import Plan
from samestep.pipeline.steps import close_with
from samestep.publishing import bundle
from samestep.report import render
from samestep.report.models import Report
from samestep.run.privacy import Scrubber


def publish(root: Path, plan: Plan) -> None:
    name, commit = plan.options.name, git.commit_of(root, "HEAD")
    bundle.file_of(root, name)
    changed = git.text(root, "status", "--porcelain", "--untracked-files=no").splitlines() if commit else []
    if not commit or (changed := changed or _untracked_code(root, plan)):
        cause = f"{changed[0][3:]} is not committed" if commit else "this project has no commit"
        raise UserError(
            f"Nothing was published: {cause}. A report names the commit that can measure it again."
        )
    report = Report.read(root / paths.REPORT_JSON)
    rendered = render.files(report)
    sides = [side for case in plan.cases.values() for side in case.sides]
    named = plan.options.model_dump(include={"against", "base"}, exclude_none=True)
    commits = {option: git.require_commit(root, revision, option) for option, revision in named.items()}
    manifest = bundle.Manifest(
        commit=commit,
        options=plan.options.what_is_run() | commits,
        revisions={side.rev: side.job.revision for side in sides if side.rev and side.job.revision},
        rendered={path: bundle.sha256(content) for path, content in rendered.items()},
    )
    files = rendered | {bundle.CONFIG: (root / plan.config_path).read_bytes()} | dict(_logs(root, plan))
    pointer = bundle.store(root, name, bundle.Bundle(manifest, files))
    folders = [paths.PUBLISHED, *[paths.BASELINES] * (root / paths.BASELINES).exists()]
    close_with(
        root,
        f"Published {pointer}, whose outcome is {report.outcome}.\n"
        f"To keep it: git add {' '.join(folders)} && git commit\n"
        f"If this branch may be squashed or rebased, keep its commit too: git tag {name} {commit[:12]}\n",
    )


def _untracked_code(root: Path, plan: Plan) -> list[str]:
    """As `git status` would list it."""
    untracked = set(git.text(root, "ls-files", "-z", "--others", "--exclude-standard").split("\0"))
    made = [
        runs.read(root, case.run_id(side))
        for case in plan.cases.values()
        for side in case.sides
        if side.is_run
    ]
    used = {path for run in made for _, path, _ in run["dependencies"] if path.endswith((".py", ".sh"))}
    return [f"?? {path}" for path in sorted(used & untracked)]


def _logs(root: Path, plan: Plan) -> Iterator[tuple[str, bytes]]:
    """Cleared of secrets, as the report's quotations are."""
    for case in plan.cases.values():
        for side in case.sides:
            log = root / paths.RUN_LOG.format(run=case.run_id(side))
            scrubber = Scrubber(side.job, root, os.environ | side.job.env)
            for file in sorted([*log.parent.glob(log.name), *log.parent.glob(f"{side.name}+*.log")]):
                text = scrubber.text(file.read_bytes().decode(errors="surrogateescape"))
                yield str(file.relative_to(root / paths.RESULTS)), text.encode(errors="surrogateescape")
