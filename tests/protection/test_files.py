"""What a job writes, by any means, it finds again, and the user does not."""

import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from jobs import REPOSITORY, TRAIN, result, run
from machines import on_machine
from protected import METHODS, contents, launch_on, write

from samestep.protection import calls
from samestep.run.job import Job, Topology
from samestep.run.launcher import launch
from samestep.run.spec import Spec

on_each_machine = pytest.mark.parametrize("kind", METHODS)
REAL = {
    "project/out/last.pt": "a week",
    "project/train.log": "its log",
    "project/settings.py": "lr = 0.01",
    "project/data/a.txt": "data",
    "home/.cache/downloads/set.bin": "a download",
    "home/hf/runs/best.pt": "a month",
    "tmp/features": "kept in the temporary folder",
}


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, REAL)
    return tmp_path


def prints(kind, folder, code, **settings):
    """Checks that the job ends well and changes nothing."""
    before = contents(folder)
    launched = launch_on(kind, folder, code, **settings)
    assert (launched["status"], launched["cause"]) == ("completed", ""), launched["log_tail"]
    assert contents(folder) == before
    return launched["log_tail"]


@on_each_machine
def test_a_wrapper_changes_nothing_whatever_it_does_to_its_environment(folder, kind):
    code = f"""
        set -e
        rm -rf out; mkdir -p out/new; echo short > train.log
        env -i PYTHONPATH=src {sys.executable} -c 'open("out/last.pt", "w").write("a test run")'
        echo a test run > $HF_HOME/runs/best.pt
        mv ~/.cache/downloads/set.bin .
        chmod -R go-rwx data; touch -d 2001-01-01 data/a.txt
        cat $TMPDIR/features; echo; echo other > $TMPDIR/features
        ls ~/.cache/downloads; cat train.log $HF_HOME/runs/best.pt
        cd out/new; (cd ..; ls); cat ../last.pt ../../set.bin >> /dev/stdout
    """
    printed = prints(kind, folder, code, env={"HF_HOME": f"{folder}/home/hf"})
    assert printed == [REAL["tmp/features"], "short", "a test run", "last.pt", "new", "a test runa download"]


@on_each_machine
def test_a_script_reads_what_it_wrote_through_any_library(folder, kind):
    script = """
        import bz2, mmap, multiprocessing, os, shutil, sqlite3, subprocess, tarfile, tempfile
        with open("settings.py", "w") as file:
            file.write("lr = 0.1")
        import settings
        print(settings.lr)

        with tarfile.open("a.tar", "w") as archive:
            archive.add("data")
        tarfile.open("a.tar").extractall("unpacked", filter="data")
        with bz2.open("a.bz2", "wt") as file:
            file.write(open("unpacked/data/a.txt").read())
        print(bz2.open("a.bz2", "rt").read(), shutil.disk_usage("unpacked").total > 0)

        os.symlink("out", "latest")
        with open("out/last.pt") as reader, open("latest/last.pt", "r+b") as writer:
            mmap.mmap(writer.fileno(), 0)[2:] = b"WEEK"
            print(reader.read())

        os.makedirs("runs/1")
        os.chdir("runs/1")
        database = sqlite3.connect("runs.db")
        database.executescript("pragma journal_mode=wal; create table t(x); insert into t values (7);")
        print(*sqlite3.connect(os.path.abspath("runs.db")).execute("select x from t").fetchone())
        print(subprocess.check_output(["cat", "../../settings.py"], text=True), os.getcwd()[-6:])

        with multiprocessing.Manager() as manager:  # It listens on a socket in the temporary folder.
            print(manager.list([1]), multiprocessing.Lock().acquire())
        os.mkfifo("pipe")
        writer = subprocess.Popen("echo piped > pipe", shell=True)
        print(open("pipe").read())
        with tempfile.TemporaryDirectory() as built:
            subprocess.run([shutil.copy("/bin/echo", built), "started"], check=True)
    """
    write(folder, {"project/s.py": script})
    expected = ["0.1", "data True", "a WEEK", "7", "lr = 0.1 runs/1", "[1] True", "piped", "started"]
    assert prints(kind, folder, "python s.py") == expected


@on_each_machine
def test_sockets_work_in_a_temporary_folder_of_the_jobs_choice(folder, kind):
    script = """
        import multiprocessing, os, socket
        with multiprocessing.Manager() as manager:
            print(manager.list([1]))
        server = socket.create_server(path := os.environ["TMPDIR"] + "/server", family=socket.AF_UNIX)
        socket.socket(socket.AF_UNIX).connect(path)
        print(os.path.exists(path), os.unlink(path), os.path.exists(path))
    """
    write(folder, {"project/s.py": script})
    code = f"export TMPDIR=/tmp/{uuid.uuid4().hex}; mkdir $TMPDIR; python s.py"
    assert prints(kind, folder, code) == ["[1]", "True None False"]


@on_each_machine
def test_a_wrapper_can_wait_for_a_line_in_a_log(folder, kind):
    code = "echo > train.log; (sleep 0.3; echo ready >> train.log) & timeout 3 tail -f train.log | grep ready"
    assert prints(kind, folder, code)[-1] == "ready"


@pytest.mark.parametrize("kind", ["user", "ubuntu"])
def test_a_job_may_change_the_permissions_of_folders(folder, kind):
    (folder / "project/data").chmod(0o555)
    code = """
        chmod a-w out; echo ' more' >> out/last.pt; touch out/new; cat out/last.pt
        chmod u+w data; rm data/a.txt; chmod -R a-w data out; rmdir data; ls
    """
    refused, *rest = prints(kind, folder, code)
    assert (refused.endswith("Permission denied"), rest) == (
        True,
        ["a week more", "out", "settings.py", "train.log"],
    )


@on_each_machine
def test_shared_memory_is_protected_too(folder, kind):
    real = Path("/dev/shm", uuid.uuid4().hex)
    write(real, {"features": "real"})
    try:
        subprocess.run(["chown", "-R", "65534:65534", real], check=False)
        assert prints(kind, folder, f"cd {real}; echo a > features; echo b > new; cat *") == ["a", "b"]
        assert {path.name: path.read_text() for path in real.iterdir()} == {"features": "real"}
    finally:
        subprocess.run(["rm", "-r", real], check=True)


@on_each_machine
def test_a_wrapper_may_clear_the_temporary_folder(folder, kind):
    code = f"find {folder}/tmp -mindepth 1 -delete; python -c 'import os; print(os.listdir(\"../tmp\"))'"
    assert prints(kind, folder, code, writable=["data"]) == ["[]"]


@on_each_machine
def test_a_writable_path_is_really_written(folder, kind):
    code = "echo a > kept/a; echo b > b; mv b kept/b; echo c > c; ls kept"
    assert launch_on(kind, folder, code, writable=["kept"])["log_tail"] == ["a", "b"]
    assert {path.name: path.read_text() for path in (folder / "project/kept").iterdir()} == {
        "a": "a\n",
        "b": "b\n",
    }
    assert not (folder / "project/c").exists()


@on_each_machine
def test_everything_can_be_made_writable(folder, kind):
    assert launch_on(kind, folder, "rm -r out; echo a > $TMPDIR/a", writable=["/"])["status"] == "completed"
    assert ((folder / "project/out").exists(), (folder / "tmp/a").exists()) == (False, True)


def test_what_a_killed_guard_leaves_is_deleted_by_the_next_command(folder):
    job = "sh -c 'echo > large; kill -9 $(cut -d\" \" -f4 /proc/$SAMESTEP_GUARD/stat) $SAMESTEP_GUARD'"
    for command, left in ((job, 1), ("true", 0)):
        on_machine("user", folder, ["samestep", "compare", command, command, "--only=numerics"])
        assert len([*folder.glob("tmp/samestep-*/layers")]) == left


@on_each_machine
def test_a_server_of_the_users_still_answers_at_its_socket(folder, kind):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := f"/tmp/{uuid.uuid4().hex}")
        try:
            os.chmod(path, 0o777)
            server.listen()
            prints(kind, folder, f"python -c \"import socket; socket.socket(1).connect('{path}')\"")
        finally:
            os.unlink(path)


@pytest.mark.parametrize("kind", ["user", "ubuntu"])
def test_what_the_user_may_not_write_fails_as_it_would(folder, kind):
    (folder / "project/data/a.txt").chmod(0o444)
    (folder / "project/out").chmod(0o555)
    printed = prints(kind, folder, "for f in data/a.txt out/new /etc/new; do echo > $f; done; true")
    assert [line.endswith("Permission denied") for line in printed] == [True] * 3


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_an_overlay_that_cannot_copy_a_groups_folder_gives_way_to_redirection(folder):
    for path in (folder / "project/out", folder / "project/out/last.pt"):
        os.chown(path, 1234, 1234)
        path.chmod(0o777)
    before = contents(folder)
    launched = launch_on("user", folder, "(echo new > out/last.pt) 2>/dev/null; cat out/last.pt")
    assert (launched["log_tail"], contents(folder)) == (["new"], before)
    assert launched["said"].startswith("protection: redirection from here on, because a run changes ")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_file_system_that_is_unsafe_for_an_overlay_is_redirected(folder):
    code = (
        'mount -t ramfs ramfs out; echo real > out/a; samestep compare "$0" "$0" --only numerics; cat out/a'
    )
    done = on_machine("root", folder, ["sh", "-c", code, "sh -c 'echo new > out/a; cat out/a'"])
    assert done.stderr.startswith("protection: redirection. ")
    assert done.stdout.split()[-2:] == ["new", "real"]


def test_the_nodes_of_a_cluster_job_see_each_others_files(folder):
    # As SLURM does, it starts each task outside the launcher's protection. Here the launcher has none.
    srun = """#!/bin/sh
        while [ "${1#--}" != "$1" ]; do shift; done
        SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@"; wait
    """
    code = """
        if [ $SLURM_NODEID = 0 ]; then
            until [ -e ready ]; do sleep 0.01; done; rm -r data; echo new > out/last.pt; touch done
        else
            cat out/last.pt; echo; touch ready; until [ -e done ]; do sleep 0.01; done; cat out/last.pt; ls
        fi
    """
    write(folder, {"bin/srun": srun})
    (folder / "bin/srun").chmod(0o755)
    before, spread = contents(folder), {"topology": Topology(2, 1), "on_cluster": True, "step": "process"}
    job = Job(["sh", "-c", code], 1, env={"PATH": f"{folder}/bin:{os.defpath}"}, timeout=60, **spread)
    printed = launch(job, folder / "project", folder / "log")["log_tail"]
    assert printed == ["a week", "new", "done", "out", "ready", "settings.py", "train.log"]
    assert contents(folder) == before


def test_a_job_that_deletes_the_folder_of_its_log_runs_on(tmp_path):
    launched = run(tmp_path, "import shutil; shutil.rmtree('logs')" + TRAIN, share_import=True)
    assert len(result(launched)["losses"]) == 3


def test_an_open_loop_run_leaves_no_checkpoint(folder):
    project = folder / "project"
    (project / "last.pt").symlink_to("out/last.pt")
    saving = """
    for name in ("out/last.pt", "last.pt", "new.pt"):
        torch.save(model.state_dict(), name)
        assert torch.equal(torch.load(name, mmap=True)["bias"], model.bias)
    torch.jit.script(model).save("out/last.pt")
    assert torch.equal(torch.jit.load("last.pt").bias, model.bias)
"""
    write(project, {"train.py": TRAIN + saving})
    before = contents(folder)
    job = Job(["python", "train.py"], 3, spec=Spec(driven=True))
    assert result(launch(job, project, folder / "log"))["sketches"]
    assert contents(folder) == before


def test_the_shipped_loader_decodes_in_c_on_a_new_machine(tmp_path):
    argv = [sys.executable, "workloads/loader.py", "--batch-size=2", "--workers=1", "--tensors"]
    launched = launch(
        Job(argv, 4, step="batch", env={"XDG_CACHE_HOME": str(tmp_path)}), REPOSITORY, tmp_path / "run.log"
    )
    assert launched["status"] == "completed", launched["log_tail"]


@pytest.mark.parametrize(
    ("processor", "header"),
    [("x86_64", "x86_64-linux-gnu/asm/unistd_64.h"), ("aarch64", "asm-generic/unistd.h")],
)
def test_the_numbers_of_the_system_calls_are_the_kernels(processor, header):
    if not (file := Path("/usr/include", header)).exists():
        pytest.skip(f"needs {file}")
    rows = [line.split() for line in file.read_text().splitlines() if line.startswith("#define __NR")]
    known = {row[1].partition("_NR")[2].partition("_")[2]: int(row[2]) for row in rows if row[2].isdigit()}
    known.setdefault("newfstatat", known.get("fstatat"))
    ours = {call.name: number for number, call in calls.calls_of(calls.PROCESSORS[processor]).items()}
    ours |= {"seccomp": calls.PROCESSORS[processor].seccomp}
    # From 424 on, the numbers are the same on every processor, and older headers lack some.
    ours = {name: number for name, number in ours.items() if number < 424 or name in known}
    assert ours == {name: known[name] for name in ours}
