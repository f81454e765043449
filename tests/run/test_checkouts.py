"""A side that runs an old commit: it sees the project's data, and never today's code."""

import os
import shutil
import subprocess
import sys

import pytest
from projects import Project, tool, trained

from samestep.common.errors import UserError
from samestep.config.load import load
from samestep.protection import landlock
from samestep.run.checkouts import PROJECT_VARIABLE, check_out
from samestep.run.job import Job
from samestep.run.launcher import launch

needs_landlock = pytest.mark.skipif(not landlock.is_usable(), reason="the kernel has no Landlock")
READS_OUTPUT = "suites: {s: {command: sh go.sh, read_output: true, baseline: false, reference: {rev: main}}}"
PRINTS = """
import rate
for step in range(1, 6):
    print(f"iter {step}: loss {4 - rate.RATE * step:.4f}, time 9ms")
"""


@pytest.fixture
def project(tmp_path):
    """Its committed rate is 0.1. Each test writes go.sh."""
    project = Project(tmp_path / "project", READS_OUTPUT)
    (project.root / "lib").mkdir()
    project.write("lib/rate.py", "RATE = 0.1\n")
    project.write("train.py", PRINTS)
    return project


def old_side(project):
    return launch(load(project.root).cases[0].sides[0].job, project.root, project.root / "results/log")


def commit_then_change(project, script):
    project.write("go.sh", script)
    project.commit()
    project.write("lib/rate.py", "RATE = 0.25\n")


def test_an_absolute_pythonpath_in_a_shell_script_gives_no_pass(project):
    commit_then_change(project, f"PYTHONPATH={project.root}/lib python train.py")
    assert "lib/rate.py" in project.snakemake("report", code=1)
    assert project.sides()["s/reference"]["record"]["status"] == "misplaced"


@needs_landlock
@pytest.mark.parametrize("program", ["train", "bin/train"])
def test_an_ignored_program_that_was_built_today_does_not_run(project, program):
    project.write(".gitignore", "/train\n/bin\nresults\n.snakemake\n")
    (project.root / "bin").mkdir()
    shutil.copy(shutil.which("echo"), project.root / program)
    commit_then_change(project, f"./{program} iter 1: loss 3.75")
    run = old_side(project)
    assert (run["status"] == "completed", "Permission denied" in run["log_tail"][0]) == (False, True)


def test_a_relative_one_runs_the_old_code(project):
    commit_then_change(project, "PYTHONPATH=lib python train.py")
    run = old_side(project)
    assert (run["status"], run["log_tail"][0]) == ("completed", "iter 1: loss 3.9000, time 9ms")


@needs_landlock
@pytest.mark.parametrize(
    "script",
    [
        "PYTHONPATH={root}/lib {python} train.py",  # An interpreter that has no probe.
        "cd {root} && PYTHONPATH=lib {python} train.py",
        "cp {root}/lib/rate.py . && python train.py",
    ],
)
def test_the_kernel_refuses_todays_code_to_any_program(project, script):
    commit_then_change(project, script.format(root=project.root, python=sys.executable))
    run = old_side(project)
    assert (run["status"], "lib/rate.py" in run["cause"]) == ("misplaced", True)


def test_without_landlock_a_command_that_the_probe_cannot_watch_is_refused(project, monkeypatch):
    monkeypatch.setattr(landlock, "is_usable", lambda: False)
    commit_then_change(project, "PYTHONPATH=lib python train.py")
    assert "Start the command with `python` or `torchrun`" in old_side(project)["cause"]


@pytest.mark.parametrize("editable", [True, False])
def test_a_package_that_was_installed_from_the_working_tree_is_todays_code(project, editable):
    environment = project.root.parent / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    [site] = environment.glob("lib/python*/site-packages")
    project.edit(
        "config.yaml", "command: sh go.sh", f"command: python train.py, python: {environment}/bin/python"
    )
    commit_then_change(project, "")
    # What `pip install` leaves.
    (site / "rate-1.dist-info").mkdir()
    (site / "rate-1.dist-info/direct_url.json").write_text(f'{{"url": "{project.root.as_uri()}"}}')
    (site / "rate-1.dist-info/RECORD").write_text("rate.pth,,\n" if editable else "rate.py,,\n")
    if editable:
        (site / "rate.pth").write_text(f"{project.root}/lib\n")
    else:
        shutil.copy(project.root / "lib/rate.py", site)
    run = old_side(project)
    assert (run["status"], "rate.py" in run["cause"]) == ("misplaced", True)


def test_a_tracked_file_may_be_read_in_the_working_tree_until_it_changes(project):
    project.edit("config.yaml", "sh go.sh", "python train.py")
    project.write("train.py", f"print(open({str(project.root / 'lib/rate.py')!r}).read())")
    project.commit()
    assert old_side(project)["status"] == "completed"
    project.write("lib/rate.py", "RATE = 0.2\n")
    assert "the working tree's lib/rate.py, which has changed" in old_side(project)["cause"]


def test_a_submodule_and_a_remeasured_project_count_as_the_working_tree(project, tmp_path, monkeypatch):
    library = Project(tmp_path / "library", "")
    library.write("extra.py", "")
    library.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.root), "vendor")
    project.commit()
    checkout = check_out(project.root, project.git("rev-parse", "HEAD").strip(), tmp_path / "checkouts")
    monkeypatch.setenv(PROJECT_VARIABLE, str(project.root))
    jobs = [
        Job(["python", "-c", "import extra"], 1, step="process", env={"PYTHONPATH": f"{each}/vendor"})
        for each in (checkout, project.root)
    ]
    own, stray = (launch(job, checkout, tmp_path / "log")["cause"] for job in jobs)
    assert (own, "imported vendor/extra.py" in stray) == ("", True)


def test_a_partial_clone_is_refused_with_a_command_that_mends_it(project, tmp_path):
    commit_then_change(project, "PYTHONPATH=lib python train.py")
    project.edit("config.yaml", "rev: main", "rev: main~1")
    project.commit()
    project.git("config", "uploadpack.allowFilter", "true")
    project.git("clone", "--quiet", "--filter=blob:none", project.root.as_uri(), str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone")
    with pytest.raises(UserError, match="partial clone") as refusal:
        load(clone.root)
    clone.call("sh", "-c", str(refusal.value).rpartition(": ")[2])
    assert old_side(clone)["log_tail"][0] == "iter 1: loss 3.9000, time 9ms"


def test_a_revision_that_cannot_be_known_is_refused(project, tmp_path):
    project.edit("config.yaml", "baseline: false, reference: {rev: main}", "reference: {rev: mian}")
    (project.root / "baselines/s/default").mkdir(parents=True)
    project.write("baselines/s/default/current.log.json.dvc", "")
    commit_then_change(project, "")
    with pytest.raises(UserError, match=r"config.yaml:2: suites.s.reference.rev names 'mian'"):
        load(project.root)
    project.edit("config.yaml", "mian", "baseline")
    project.commit()
    project.git("clone", "--quiet", "--depth=1", project.root.as_uri(), str(tmp_path / "clone"))
    with pytest.raises(UserError, match="shallow"):
        load(tmp_path / "clone")


@needs_landlock
def test_an_old_revision_cannot_change_the_ignored_data(project):
    (project.root / "data").mkdir()
    project.write("data/train.bin", "precious")
    project.write(".gitignore", "*.bin\n.snakemake\nresults\n")
    project.write("data/prepare.py", "")
    commit_then_change(project, "cat data/train.bin; echo; echo lost > data/train.bin; rm data/train.bin")
    assert old_side(project)["log_tail"][0] == "precious"
    assert (project.root / "data/train.bin").read_text() == "precious"
    assert old_side(project)["log_tail"][0] == "precious"


@pytest.mark.slow
def test_ignored_data_reaches_the_revision_and_the_printed_command_runs(tmp_path):
    suite = "command: 'python train.py {project}/settings.txt', steps: 4, reference: {rev: main}"
    project = Project(tmp_path, f"{{share_import: true, suites: {{s: {{{suite}}}}}}}")
    (tmp_path / "data").mkdir()
    project.write("data/scale.bin", "2")
    project.write("settings.txt", "")
    project.write("data/.gitignore", "*.bin")
    project.edit("train.py", "randn(8, 4)", "randn(8, 4) * float(open('data/scale.bin').read())")
    project.edit("train.py", "import torch", "import torch; open(sys.argv[1])")
    project.commit()
    project.edit("settings.py", "0.1", "0.11")
    assert "diverged from the reference in optimizer" in project.snakemake("report", code=1)

    repeat = project.sides()["s/current"]["against_reference"]["repeat"]
    env = {**os.environ, "PATH": os.pathsep.join([tool(""), os.environ["PATH"]])}
    pasted = subprocess.run(repeat, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (pasted.returncode, "diverged from the reference in optimizer" in pasted.stdout) == (1, True)

    project.write("settings.py", "LR = 0.1\n")
    project.write("data/scale.bin", "3")
    assert trained(project.snakemake("report", "--config", "strict=false")) == [
        "s / current",
        "s / reference",
    ]


def test_an_update_says_why_the_revision_crashed(project):
    project.edit("config.yaml", "baseline: false, ", "")
    project.write("go.sh", "python -c 'import absent_module'")
    project.commit()
    project.write("go.sh", "PYTHONPATH=lib python train.py")
    assert "No module named 'absent_module'" in project.snakemake("update_baselines")
