"""Baselines in a real DVC repository."""

import os
import shutil

import pytest
from projects import Project
from promotions import fetched, promote
from records import record, stored, verdict

from samestep.baselines.content import Baseline, DamageError, decode, encode
from samestep.baselines.pointers import point_to
from samestep.baselines.store import Store
from samestep.judge.plan.baseline import Calibrated
from samestep.judge.promotion import allowed, changes
from samestep.verify.models import unknown

RUN = "s/default/reference"
CHANGED = record([3.0, 2.5, 1.0])


def only(project, pattern):
    [path] = project.files(pattern)
    path.chmod(0o644)
    return path


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", "")
    promote(project.root, record())
    project.commit()
    return project


def test_dvc_itself_agrees_with_what_was_stored(project, tmp_path):
    assert "up to date" in project.call("dvc", "status", str(only(project, "baselines/s/*/*.dvc")))
    project.git("clone", "--quiet", ".", str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone")
    clone.call("dvc", "pull", "--recursive", "baselines")
    assert decode(only(clone, "baselines/s/*/*.json").read_bytes()).record == record()


def test_an_archive_without_git_or_cache_reads_its_baselines(project):
    shutil.rmtree(project.root / ".git")
    shutil.rmtree(project.root / ".dvc/cache")
    only(project, "baselines/s/*/*.json").unlink()
    assert fetched(project.root).versions[0].record == record()


def test_replacing_takes_a_reason_which_is_kept(project):
    with pytest.raises(ValueError, match="refused"):
        promote(project.root, CHANGED)
    assert project.git("status", "--porcelain") == ""
    promote(project.root, CHANGED, "lr: 'up' #2")
    [baseline] = fetched(project.root).versions
    assert (baseline.record, baseline.reason) == (CHANGED, "lr: 'up' #2")


def test_another_fingerprint_is_stored_beside(project):
    promote(project.root, record(torch="2.0"))
    assert {each.record.fingerprint.torch for each in fetched(project.root).versions} == {"2.0", "2.14.1"}
    promote(project.root, CHANGED, "both are outdated now")
    assert [each.record for each in fetched(project.root).versions] == [CHANGED]


def test_a_failure_in_a_suite_without_baselines_blocks_the_update_too():
    assert not allowed(list(changes(verdict(record(), record(status="crashed")), {})), None)


def test_a_run_that_does_not_repeat_itself_is_not_promoted():
    unseeded = {RUN: Calibrated(obstacle=unknown("unseeded", ""))}
    assert not allowed(list(changes(verdict(record(), baselines=stored()), unseeded)), None)


@pytest.mark.parametrize("candidate", [record(status="crashed"), CHANGED])
def test_a_crashed_or_failing_run_blocks_the_update_despite_accept(candidate):
    assert not allowed(list(changes(verdict(record(), candidate, stored()), {})), "because")


def test_an_edit_of_equal_size_and_time_is_caught_and_not_overwritten(project):
    file = only(project, "baselines/s/*/*.json")
    before, edited = file.stat(), file.read_text().replace("2.0,", "2.5,")
    file.write_text(edited)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "was edited" in fetched(project.root).damage[0]
    assert verdict(CHANGED, baselines=fetched(project.root)).outcome == "fail"
    assert file.read_text() == edited
    file.unlink()
    assert not fetched(project.root).damage


def test_an_edit_that_was_added_to_dvc_is_caught(project):
    file = only(project, "baselines/s/*/*.json")
    file.write_text(file.read_text().replace("2.0,", "2.5,"))
    project.call("dvc", "add", str(file))
    project.call("dvc", "push", str(file))
    assert "does not match its seal" in fetched(project.root).damage[0]


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("baselines/.store/**/*", "junk", "stored copy that is corrupt"),
        ("baselines/.store/**/*", None, "stored copy that is missing"),
        ("baselines/s/*/*.dvc", "<<<<<<< HEAD\nouts: []\n", "merge conflict"),
        ("baselines/s/*/*.json", "", "edited or damaged"),
    ],
)
def test_damage_is_named(project, pattern, content, message):
    file = only(project, pattern)
    file.unlink() if content is None else file.write_text(content)
    assert message in fetched(project.root).damage[0]
    assert not fetched(project.root).versions


def test_a_corrupt_cache_is_passed_over(project):
    only(project, ".dvc/cache/**/*").write_text("junk")
    only(project, "baselines/s/*/*.json").unlink()
    assert fetched(project.root).versions[0].record == record()


def test_another_runs_baseline_is_not_taken(project):
    content = encode(Baseline(run="s/default/other", reason=None, record=record()))
    Store(project.root).put(content)
    point_to(only(project, "baselines/s/*/*.json"), content, None)
    assert "another run" in fetched(project.root).damage[0]


def test_a_newer_format_is_refused():
    newer = Baseline(run=RUN, reason=None, record=record()).model_copy(update={"format_version": 99})
    with pytest.raises(DamageError, match="format version 99"):
        decode(encode(newer))
