"""Runs a published report's workflow again, in a project of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from samestep import git, paths
from samestep.config.revisions import PROJECT_VARIABLE
from samestep.errors import UserError
from samestep.publishing.bundle import CONFIG, Bundle
from samestep.report.models import Report
from samestep.run.checkouts import check_out, import_path
from samestep.shipped import rules, shipped


def remeasure(root: Path, bundle: Bundle, revision: str | None, folder: Path) -> tuple[Report, Path]:
    """The new report, and its project. `revision` takes the place of the published commit."""
    manifest = bundle.manifest
    commit = git.require_commit(
        root, revision or manifest.commit, "--rev" if revision else "The published report"
    )
    shutil.rmtree(folder, ignore_errors=True)  # Or the runs would be taken from last time.
    project = check_out(root, commit, folder)
    for name, meant in manifest.revisions.items():
        # The checkout has no branches or tags of its own.
        if name != "baseline" and git.commit_of(project, name) != meant:
            git.ask(project, "update-ref", f"refs/tags/{name}", meant)
    config = project / ".snakemake/published.yaml"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_bytes(bundle.files[CONFIG])
    if (credentials := root / ".dvc/config.local").exists() and (project / ".dvc").is_dir():
        (project / ".dvc/config.local").symlink_to(credentials)
    command = [sys.executable, "-m", "snakemake", paths.REPORT_JSON, "--cores", "8", "--snakefile", rules()]
    command += ["--workflow-profile", str(shipped("profiles/default")), "--configfile", str(config)]
    command += ["--config", *map("=".join, manifest.options.items())] if manifest.options else []
    path = os.pathsep.join(filter(None, [*map(str, import_path(project)), os.environ.get("PYTHONPATH")]))
    env = os.environ | {PROJECT_VARIABLE: str(root), "PYTHONPATH": path}
    if subprocess.run(command, cwd=project, env=env, stdout=sys.stderr).returncode:
        raise UserError(f"The workflow did not run at {commit[:12]}, for the reason above.")
    return Report.read(project / paths.REPORT_JSON), project
