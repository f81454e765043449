"""Runs a published report's workflow again, in a project of its own."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from samestep.baselines import history, pointers
from samestep.baselines.content import DamageError
from samestep.baselines.store import OBJECTS, Store
from samestep.common import git, paths
from samestep.common.errors import UserError
from samestep.common.files import write_atomically
from samestep.common.shipped import rules, shipped
from samestep.judge.report import Report
from samestep.publishing.bundle import CONFIG, Bundle
from samestep.run.checkouts import PROJECT_VARIABLE, check_out, import_path


def remeasure(root: Path, bundle: Bundle, revision: str | None, folder: Path) -> tuple[Report, Path]:
    """The new report, and its project. `revision` takes the place of the published commit."""
    manifest = bundle.manifest
    if not revision and not git.commit_of(root, manifest.commit):
        raise UserError(
            f"The report's commit, {manifest.commit[:12]}, is not in this clone. Fetch it, or if it was "
            "squashed or rebased away, name the one that took its place with --rev."
        )
    commit = git.require_commit(root, revision or manifest.commit, "--rev")
    shutil.rmtree(folder, ignore_errors=True)  # Or the runs would be taken from last time.
    project = check_out(root, commit, folder)
    for name, meant in manifest.revisions.items():
        # The checkout has no branches or tags of its own.
        if name != "baseline" and git.commit_of(project, name) != meant:
            git.ask(project, "update-ref", f"refs/tags/{name}", meant)
    config = project / ".snakemake/published.yaml"
    write_atomically(config, bundle.files[CONFIG])
    base = git.fork_point(root, manifest.options["base"], commit) if "base" in manifest.options else None
    _bring_baselines(root, project, [commit, *filter(None, [manifest.options.get("against"), base])])
    command = [sys.executable, "-m", "snakemake", paths.REPORT_JSON, "--cores", "8", "--snakefile", rules()]
    command += ["--workflow-profile", str(shipped("profiles/default")), "--configfile", str(config)]
    command += ["--config", *map("=".join, manifest.options.items())] if manifest.options else []
    path = os.pathsep.join(filter(None, [*map(str, import_path(project)), os.environ.get("PYTHONPATH")]))
    env = os.environ | {PROJECT_VARIABLE: str(root), "PYTHONPATH": path}
    if subprocess.run(command, cwd=project, env=env, stdout=sys.stderr).returncode:
        raise UserError(f"The workflow did not run at {commit[:12]}, for the reason above.")
    return Report.read(project / paths.REPORT_JSON), project


def _bring_baselines(root: Path, project: Path, commits: list[str]) -> None:
    """Copies the commits' baselines from today's remote. Their own remote may have moved, or be relative."""
    store = Store(root)
    for pointer in (each for commit in commits for each in history.at(root, commit)):
        with contextlib.suppress(DamageError):  # The new report will say so.
            oid = pointers.md5_in(pointer.text)
            write_atomically(project / OBJECTS / oid[:2] / oid[2:], store.get(oid, pointer.commit))
    remote = f"[core]\nremote = brought\n['remote \"brought\"']\nurl = ../{paths.BASELINES}/.store\n"
    write_atomically(project / ".dvc/config.local", remote)
