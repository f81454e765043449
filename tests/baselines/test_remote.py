"""Baselines on S3, served on loopback, and what can go wrong while they are stored."""

import multiprocessing
import os
import random
import shutil
import socket
import subprocess
import sys
import time

import boto3
import pytest
from jobs import REPOSITORY, wait_until
from projects import Project, tool
from promotions import fetched, promote
from records import record

from samestep.baselines import maintenance
from samestep.cli import main
from samestep.common.errors import UserError


@pytest.fixture(scope="module")
def endpoint():
    with socket.socket() as unused, pytest.MonkeyPatch.context() as patch:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        unused.close()
        # With these, no client looks elsewhere for credentials.
        made_up = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
        for name, value in {**made_up, "EC2_METADATA_DISABLED": "true", "MAX_ATTEMPTS": "1"}.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("no_proxy", "127.0.0.1")
        with subprocess.Popen(
            [tool("moto_server"), "-H", "127.0.0.1", "-p", str(port)], stderr=subprocess.DEVNULL
        ) as server:
            wait_until(lambda: listens(port))
            yield f"http://127.0.0.1:{port}"
            server.kill()


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def bucket(endpoint):
    return boto3.resource("s3", endpoint_url=endpoint).create_bucket(Bucket=f"b{time.time_ns()}")


@pytest.fixture
def clone(tmp_path, endpoint, bucket, monkeypatch):
    """A second clone of a project that has stored a baseline."""
    origin = Project(tmp_path / "origin", "")
    origin.edit(
        ".dvc/config", "../baselines/.store", f"s3://{bucket.name}/baselines\n    endpointurl = {endpoint}"
    )
    promote(origin.root, record())
    origin.commit()
    origin.git("clone", "--quiet", ".", str(tmp_path / "clone"))
    assert not (tmp_path / "clone/baselines/.store").exists()
    monkeypatch.chdir(tmp_path / "clone")
    return Project(tmp_path / "clone")


def test_a_second_clone_pulls_and_verifies(clone, capsys):
    assert fetched(clone.root).versions[0].record == record()
    assert (main(["baselines", "verify"]), capsys.readouterr().out) == (0, "PASS: no damage in 1 baseline.\n")
    shutil.rmtree(".dvc/cache")
    assert "1 file fetched" in clone.call("dvc", "fetch", "--recursive", "baselines")


def test_what_was_stored_before_a_move_to_another_remote_still_counts(tmp_path):
    origin = Project(tmp_path / "origin", "")
    promote(origin.root, record(), cases=["old"])
    origin.call("dvc", "remote", "add", "--default", "team", str(tmp_path / "team"))
    promote(origin.root, record(), cases=["new"])
    origin.commit()
    origin.git("clone", "--quiet", ".", str(tmp_path / "clone"))
    assert maintenance.verify(tmp_path / "clone", older_too=True) == (2, [])

    shutil.copytree(tmp_path / "clone/baselines/.store", tmp_path / "team", dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "clone/baselines/.store")
    assert maintenance.verify(tmp_path / "clone", older_too=False) == (2, [])


@pytest.mark.parametrize("state", ["missing", "corrupt"])
def test_a_bad_object_is_named_and_the_good_working_copy_is_kept(clone, bucket, capsys, state):
    [stored] = bucket.objects.all()
    stored.delete() if state == "missing" else stored.put(Body=b"junk")
    assert f"is {state} (s3://{bucket.name}/baselines/files/md5/" in fetched(clone.root).damage[0]
    origin = Project(clone.root.with_name("origin"))
    os.chdir(origin.root)
    before = origin.files("baselines/**/*")
    assert main(["baselines", "verify"]) == 1
    assert f"has a stored copy that is {state}" in capsys.readouterr().out
    assert origin.files("baselines/**/*") == before


def test_an_unreachable_remote_is_named_and_changes_nothing(clone, endpoint, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        clone.edit(".dvc/config", endpoint, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        before = clone.files("baselines/**/*")
        assert "/baselines: cannot be read: Could not connect" in fetched(clone.root).damage[0]
        assert main(["baselines", "verify"]) == 2
        assert "cannot be read" in capsys.readouterr().err
        with pytest.raises(UserError, match="cannot be written"):
            promote(clone.root, record(), cases=["new"])
    assert clone.files("baselines/**/*") == before


FILL = """
import errno, os, shutil, sys
from pathlib import Path
from promotions import fetched, promote
from records import record
from samestep.baselines import maintenance
from samestep.common.errors import UserError, explain
root, cases = Path(sys.argv[2], "project"), "abc"
shutil.copytree(sys.argv[1], root)
promote(root, record(), cases=cases)
pointers = {path: path.read_bytes() for path in root.rglob("*.json.dvc")}
disk = os.statvfs(root)
# Each time one block more is free, so that each write has its turn to fail.
for free in range(disk.f_bavail):
    (root / "filler").write_bytes(b"")
    (root / "filler").write_bytes(bytes((os.statvfs(root).f_bavail - free) * disk.f_bsize))
    try:
        promote(root, record([3.0, 2.5, 1.0]), "next", cases)
        break
    except (UserError, OSError) as error:
        print(explain(error))
    (root / "filler").unlink()
    assert pointers == {path: path.read_bytes() for path in root.rglob("*.json.dvc")}
    assert maintenance.verify(root, False) == (3, [])
"""


def test_a_full_disk_is_named_and_changes_nothing(tmp_path):
    source, disk = Project(tmp_path / "source", ""), tmp_path / "disk"
    shutil.rmtree(source.root / ".git")
    disk.mkdir()
    mounted = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        'mount -t tmpfs -o size=1m tmpfs "$0"; "$@"',
        disk,
    ]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted here")
    done = subprocess.run(
        [*mounted, sys.executable, "-c", FILL, source.root, disk],
        cwd=REPOSITORY / "tests/helpers",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    errors = done.stdout.splitlines()
    assert all("No space left on device" in line for line in errors)
    assert all(
        any(place in line for line in errors) for place in (".dvc/cache", "baselines/.store", "/baselines/s/")
    )


def test_kills_at_20_random_moments_of_an_update_lose_nothing(tmp_path):
    project, chance, cases = Project(tmp_path, ""), random.Random(0), "abcdef"
    promote(project.root, record(), cases=cases)
    project.commit()
    forks, duration, cut_short = multiprocessing.get_context("fork"), None, 0
    for i in range(21):
        stored, new = project.files("baselines/.store/files/md5/*/[0-9a-f]*"), record([3.0, 2.0, 2.0 + i])
        update = forks.Process(target=promote, args=(project.root, new, "next", cases))
        update.start()
        began = time.monotonic()
        update.join(duration and duration * chance.random())
        update.kill()
        update.join()
        duration, cut_short = duration or time.monotonic() - began, cut_short + bool(update.exitcode)
        assert stored.items() <= project.files("baselines/.store/**/*").items()
        assert maintenance.verify(project.root, older_too=False) == (6, [])
        promote(project.root, new, "next", cases)
        assert fetched(project.root, "s/f/reference").versions[0].record == new
    assert cut_short
