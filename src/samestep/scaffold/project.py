"""Writes the files that a folder lacks to be a samestep project."""

import json
import os
import re
import shlex
from importlib import metadata
from pathlib import Path

import yaml

from samestep.baselines.pointers import hidden_from_git
from samestep.common import git, paths
from samestep.common.errors import UserError
from samestep.common.files import ensure_lines, write_together
from samestep.common.shipped import rules, shipped
from samestep.config import template
from samestep.config.load import DEFAULT_FILES

_TEMPLATES = Path(__file__).with_name("templates")
_OWN_RESULTS = [
    "errors/", "logs/", "plots/", "profiles/", "published/", "records/", "runs/", "scaling/", "serving/",
    "steps/", "sweeps/", "verdicts/", "comment.md", "junit.xml", "report.*",
]  # fmt: skip


def set_up(root: Path, command: str | None, github: bool, slurm: bool) -> tuple[list[str], list[str]]:
    """Returns a line for each file that was written or kept, and notes on what the user must still do."""
    config = _config_name(root)
    profiles = ["profiles/default/config.yaml", *(["profiles/slurm/config.yaml"] if slurm else [])]
    files = {
        "Snakefile": _text("Snakefile"),
        config: _text("config.yaml").replace("COMMAND", _quoted(command or "python train.py")),
        **{path: shipped(path).read_text() for path in profiles},
        ".dvc/config": _text("dvc-config"),
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
        ".dvcignore": "",
    }
    notes = _notes(root, config, command)
    if github:
        top = Path(git.ask(root, "rev-parse", "--show-toplevel") or root)
        source = _source()
        workflow = _text("github.yml").replace("FOLDER", json.dumps(os.path.relpath(root, top)))
        name = os.path.relpath(top / ".github/workflows/samestep.yml", root)
        files[name] = workflow.replace("SOURCE", json.dumps(source or ""))
        if not source:
            notes.append(f"Set SAMESTEP in {name} to where pip gets samestep from: a git URL, or a wheel.")
    new = {name: text for name, text in files.items() if not os.path.lexists(root / name)}
    write_together({root / name: text for name, text in new.items()})
    return [f"{'wrote' if name in new else 'kept':<6} {name}" for name in files] + _ignore(root), notes


def _config_name(root: Path) -> str:
    own, usual = DEFAULT_FILES
    is_taken = os.path.lexists(root / usual) and not re.search(r"(?m)^suites:", _content(root / usual))
    return own if is_taken or (root / own).exists() else usual


def _notes(root: Path, config: str, command: str | None) -> list[str]:
    notes = []
    if not (command or (root / config).exists() or (root / "train.py").exists()):
        notes.append(f"There is no train.py. Put the command that trains in {config}.")
    if (root / "Snakefile").exists() and "samestep" not in _content(root / "Snakefile"):
        flag = f"--snakefile {shlex.quote(rules())}"
        notes.append(f"The Snakefile is another workflow's. Run samestep's with: {flag}")
    dvc = _content(root / ".dvc/config") + _content(root / ".dvc/config.local")
    if (root / ".dvc/config").exists() and not re.search(r"(?m)^\s*remote\s*=", dvc):
        remedy = f"dvc remote add -d store {paths.BASELINES}/.store"
        notes.append(f"DVC has no default remote. For one in git: {remedy}")
    if _has_own_results(root):
        notes.append(f"{paths.RESULTS}/ has files already. samestep writes its report.* and logs/ there too.")
    if git.ask(root, "rev-parse", "--git-dir") is None:
        notes.append("This is no git repository. Baselines are versioned through one: git init")
    return notes + hidden_from_git(root)


def _has_own_results(root: Path) -> bool:
    return any((root / paths.RESULTS).glob("*")) and not (root / paths.LOCK).exists()


def _ignore(root: Path) -> list[str]:
    results = [f"/{paths.RESULTS}/{name}" for name in (_OWN_RESULTS if _has_own_results(root) else [""])]
    missing = ensure_lines(root / ".gitignore", ["/.snakemake/", *results])
    return [f"added  {', '.join(missing)} to .gitignore"] if missing else []


def _source() -> str | None:
    """The git URL and commit that this samestep was installed from. Its name on PyPI may be a stranger's."""
    try:
        origin = json.loads(metadata.distribution("samestep").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return None
    if "vcs_info" not in origin or origin["url"].startswith("file:"):
        return None
    return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"


def _quoted(command: str) -> str:
    try:
        template.split_command(command)
    except template.TemplateError as error:
        raise UserError(f"COMMAND {error}") from None
    plain = re.fullmatch(r"[\w./][\w./= -]*\w", command) and yaml.safe_load(command) == command
    return command if plain else json.dumps(command, ensure_ascii=False)


def _text(name: str) -> str:
    return (_TEMPLATES / name).read_text()


def _content(file: Path) -> str:
    return file.read_text(errors="replace") if file.is_file() else ""
