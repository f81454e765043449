"""samestep in a user's own repository: installed, set up, and driven as the manual says."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
import yaml
from jobs import REPOSITORY, TRAIN
from manual import follow
from projects import Project

from samestep.cli import main
from samestep.config.load import load

ACTIONLINT = shutil.which("actionlint")


class User:
    """A virtualenv that has samestep's dependencies and not samestep, and an empty folder to work in."""

    def __init__(self, folder):
        self.root, self.venv, self.source = folder / "my repository", folder / "venv", folder / "source"
        self.root.mkdir()
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.venv], check=True)
        [packages] = self.venv.glob("lib/*/site-packages")
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        for name in ("pip", "snakemake"):
            (self.venv / "bin" / name).write_text(f'#!/bin/sh\nexec python -m {name} "$@"\n')
            (self.venv / "bin" / name).chmod(0o755)
        for name in ("src", "workflow", "profiles", "envs", "pyproject.toml", "README.md", ".gitignore"):
            self.source.mkdir(exist_ok=True)
            (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(
                REPOSITORY / name, self.source / name
            )
        Project(self.source).git("init", "--quiet")
        Project(self.source).commit()

    def run(self, command, code=0):
        env = os.environ | {"PATH": f"{self.venv}/bin:{os.defpath}", "SAMESTEP_URL": self.source.as_uri()}
        # pip reads PIP_NO_BUILD_ISOLATION the wrong way round.
        env |= {
            "PIP_NO_DEPS": "1",
            "PIP_NO_BUILD_ISOLATION": "0",
            "PIP_IGNORE_INSTALLED": "1",
            "PIP_NO_INDEX": "1",
        }
        done = subprocess.run(
            ["bash", "-ec", f"exec 2>&1\n{command}"], cwd=self.root, env=env, capture_output=True, text=True
        )
        assert done.returncode == code, f"{command}\n{done.stdout}"
        return done.stdout


def test_from_a_wheel_to_a_baseline_and_a_report_in_three_commands(tmp_path):
    user = User(tmp_path)
    user.run(f"pip wheel --wheel-dir ../wheels {user.source} && pip install ../wheels/*.whl")
    shutil.rmtree(user.source)
    (user.root / "train.py").write_text(TRAIN.replace("torch.manual_seed(0)", ""))
    user.run("git init --quiet && git add . && git commit --quiet --message start")
    user.run("samestep init")
    assert "1 added" in user.run("snakemake --cores 8 update_baselines")
    assert "PASS: 1 of 1" in user.run("snakemake --cores 8 report")
    assert len(re.findall(r"(?m)^ *\w", (user.root / "config.yaml").read_text())) <= 10
    assert user.run("python -c 'import samestep; print(samestep.rules())'").startswith(str(user.venv))
    assert "results" not in user.run("git status --porcelain")


@pytest.mark.slow
def test_the_manual_gates_a_repository_from_a_git_url(tmp_path):
    user = User(tmp_path)
    follow("gate.md", user.root, user.run)
    for name in ("report.html", "report.md", "report.json", "junit.xml", "comment.md"):
        assert (user.root / "results" / name).exists()


def test_init_overwrites_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    own = {
        "config.yaml": "lr: 1\n",
        "Snakefile": "rule mine:",
        ".dvc/config": "[core]\n",
        "results/report.md": "mine",
    }
    for name, text in {**own, ".gitignore": "*.pt", "a b.py": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert main(["init", "python 'a b.py' --note ': #'", "--slurm"]) == 0
    said = capsys.readouterr().out
    assert all(words in said for words in ("another workflow's", "no default remote", "has files already"))
    assert {name: (tmp_path / name).read_text() for name in own} == own
    assert (tmp_path / ".gitignore").read_text().startswith("*.pt\n/.snakemake/\n/results/errors/\n")
    assert load(tmp_path).cases[0].sides[0].job.argv == ["python", "a b.py", "--note", ": #"]
    before = Project(tmp_path).files("**/*")
    assert (main(["init", "--slurm"]), Project(tmp_path).files("**/*")) == (0, before)


def test_init_warns_of_what_git_would_leave_out(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Project(tmp_path).git("init", "--quiet")
    (tmp_path / ".gitignore").write_text(".*\n")
    main(["init"])
    assert "Git ignores files such as baselines/.store/files" in capsys.readouterr().out


@pytest.fixture
def action(tmp_path, monkeypatch):
    Project(tmp_path).git("init", "--quiet")
    (tmp_path / "sub folder").mkdir()
    monkeypatch.chdir(tmp_path / "sub folder")
    main(["init", "--github"])
    return tmp_path / ".github/workflows/samestep.yml"


@pytest.mark.skipif(not ACTIONLINT, reason="no actionlint on PATH")
def test_the_github_workflow_passes_actionlint(action):
    done = subprocess.run([ACTIONLINT, action], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("comment", ["### PASS\n", None])
def test_the_job_summary_is_the_comment_or_says_that_there_is_none(action, tmp_path, comment):
    workflow = yaml.safe_load(action.read_text())
    [step] = [each for each in workflow["jobs"]["report"]["steps"] if each.get("id") == "summary"]
    if comment:
        (tmp_path / "sub folder/results").mkdir()
        (tmp_path / "sub folder/results/comment.md").write_text(comment)
    files = {"GITHUB_STEP_SUMMARY": str(tmp_path / "summary"), "GITHUB_OUTPUT": os.devnull}
    subprocess.run(
        ["bash", "-ec", step["run"]], cwd=tmp_path, env=os.environ | workflow["env"] | files, check=True
    )
    assert (comment or "made no report") in (tmp_path / "summary").read_text()


@pytest.mark.skipif(not shutil.which("jq"), reason="no jq on PATH")
@pytest.mark.parametrize(
    ("has_own", "wanted"), [(True, "PATCH repos/o/r/issues/comments/2"), (False, "POST")]
)
def test_the_github_workflow_edits_only_its_own_comment(action, tmp_path, has_own, wanted):
    workflow = yaml.safe_load(action.read_text())
    [step] = [each for each in workflow["jobs"]["report"]["steps"] if "gh api" in each.get("run", "")]
    marker, bot = f"<!-- samestep: {workflow['env']['PROJECT']} -->", "github-actions[bot]"
    bodies = {2: (bot, marker)} if has_own else {}
    bodies |= {3: (bot, "coverage: 91%"), 4: (bot, "<!-- samestep: other -->"), 5: ("someone", marker)}
    comments = [{"id": id, "user": {"login": login}, "body": body} for id, (login, body) in bodies.items()]
    (tmp_path / "comments.json").write_text(json.dumps(comments))
    (tmp_path / "sub folder/results").mkdir()
    (tmp_path / "sub folder/results/comment.md").write_text("### PASS $(touch run)\n")
    gh = 'gh() { if [ "$2" = --paginate ]; then jq "$5" ../comments.json; else echo "$@"; fi; }\n'
    env = os.environ | workflow["env"] | {"NUMBER": "7", "GITHUB_REPOSITORY": "o/r"}
    sent = subprocess.check_output(["bash", "-ec", gh + step["run"]], cwd=tmp_path, env=env, text=True)
    assert f"--method {wanted}" in sent
    assert sent.endswith(f"body={marker}\n### PASS $(touch run)\n")
