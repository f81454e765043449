"""The source that differs between two runs, in a real repository."""

import pytest
from projects import Project
from records import FINGERPRINT, record, stored, verdict

from samestep.config.cases import Case, Side
from samestep.judge.code import code_changes
from samestep.run.job import Job
from samestep.verify.history import History, Version, drift, figures


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    made.git("init", "--quiet")
    for name in ("train.py", "other.py", "unread.py"):
        made.write(name, f"import torch\nNAME = '{name[0]}'\nLR = 0.1\n")
    made.commit()
    return made


def head(project):
    return project.git("rev-parse", "HEAD").strip()


def changes(project, jobs, judged=None, histories=()):
    case = Case("s", "default", {}, [*map(Side, ("reference", "new"), jobs)], 1, False)
    judged = [(case, judged or verdict(record(), record()))]
    return code_changes(project.root, judged, histories, lambda _: {"train.py", "private.py"})


def job(script="train.py", **fields):
    return Job(["python", script], 3, **fields)


def test_only_tracked_files_that_the_run_read_are_quoted_and_without_secrets(project):
    for name in ("train.py", "unread.py"):
        project.edit(name, "LR = 0.1\n", "LR = 0.2\nHF_TOKEN = 'abcdefgh'\nlogin('ijklmnop')\n")
    project.write("private.py", "A = 1\n")
    [change] = changes(project, [job(revision=head(project)), job(env={"MY_KEY": "ijklmnop"})])
    [file] = change.files
    assert (change.runs, change.since, file.name) == (["s/default/new"], head(project), "train.py")
    assert file.lines[-4:] == ["-LR = 0.1", "+LR = 0.2", "+HF_TOKEN = '<hidden>'", "+login('<hidden>')"]

    [back] = changes(project, [job(), job(revision=head(project))])
    assert (back.files[0].added, back.files[0].removed) == (file.removed, file.added) == (1, 3)


def test_two_scripts_are_compared_with_each_other(project):
    for same in (job(), Job(["bash", "-c", "cd old && python train.py"], 3)):
        assert changes(project, [job(), same]) == []
    [file] = changes(project, [job(), job("other.py")])[0].files
    assert (file.name, file.lines[2:4]) == ("train.py to other.py", ["-NAME = 't'", "+NAME = 'o'"])


def test_a_baseline_of_uncommitted_code_counts_from_the_commit_that_stored_it(project):
    run = record(fingerprint=FINGERPRINT | {"git": {"revision": head(project), "dirty": True}})
    project.edit("train.py", "0.1", "0.2")
    project.commit()
    project.edit("train.py", "0.2", "0.3")
    judged = verdict(record(), baselines=stored(run))
    assert changes(project, [job()], judged) == []

    fields = dict.fromkeys(("accepted_by", "date", "reason", "machine"), "")
    fields |= {"fingerprint": run.fingerprint.short_id(), "figures": figures(run), "drift": drift(run, [])}
    version = Version(commit=head(project), current=True, steps=3, **fields)
    history = History(run="s/default/reference", versions=[version], against_oldest=None, gaps=[])
    [change] = changes(project, [job()], judged, [history])
    assert (change.against, change.files[0].lines[-2:]) == ("baseline", ["-LR = 0.2", "+LR = 0.3"])
