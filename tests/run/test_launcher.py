import contextlib
import getpass
import json
import os
import queue
import signal
import socket
import subprocess
import sys
import threading

import pytest
from jobs import REPOSITORY, processes_in, run, wait_until

from samestep.common.errors import UserError
from samestep.run import ending, gpus
from samestep.run.dependencies import Changes
from samestep.run.fingerprint import git_state
from samestep.run.job import Job
from samestep.run.launcher import launch
from samestep.run.locks import lock_project, machine_lock

# A grandchild in a session of its own, which no kill of a process group reaches.
HANG = """
import os, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.Popen("sleep 600 &", shell=True, start_new_session=True).wait()
print("hanging")
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("script", "status", "cause"),
    [
        ("raise ValueError('bad shape')", "crashed", "exit code 1: ValueError: bad shape"),
        ("import os; os.abort()", "crashed", "signal 6 (Aborted)"),
        ("bytearray(1 << 60)", "out_of_memory", "MemoryError"),
        ("import torch; torch.empty(1 << 58)", "out_of_memory", "can't allocate memory"),
        ("print('out of memory, retrying'); raise KeyError(1)", "crashed", "KeyError"),
    ],
)
def test_a_failure_is_named(tmp_path, script, status, cause):
    launched = run(tmp_path, f"print('last words')\n{script}")
    assert launched["status"] == status
    assert cause in launched["cause"]
    assert "last words" in launched["log_tail"]


def test_the_kernels_memory_kill_is_told_from_another_kill():
    assert ending.explain_failure(137, [], kernel_killed=True)[0] == "out_of_memory"
    assert ending.explain_failure(-9, [], kernel_killed=False)[0] == "crashed"


def test_a_hanging_job_is_killed_with_all_that_it_started(tmp_path):
    launched = run(tmp_path, HANG, timeout=3)
    assert (launched["status"], launched["log_tail"]) == ("timeout", ["hanging"])
    assert not processes_in(tmp_path)


def test_a_job_does_not_outlive_its_launcher(tmp_path):
    (tmp_path / "train.py").write_text(HANG)
    code = f"import jobs, pathlib; jobs.run(pathlib.Path({str(tmp_path)!r}))"
    launcher = subprocess.Popen([sys.executable, "-c", code], cwd=REPOSITORY / "tests/helpers")
    wait_until(lambda: any(b"hanging" in log.read_bytes() for log in tmp_path.glob("logs/*.log")))
    assert len(processes_in(tmp_path)) == 2
    launcher.send_signal(signal.SIGKILL)
    launcher.wait()
    wait_until(lambda: not processes_in(tmp_path))


def test_the_log_is_kept_whole_and_its_tail_is_readable(tmp_path):
    script = (
        r"import os; os.write(1, b'line\n' * 99 + b'1%\r\x1b[31m100%\x1b[0m \xff\n'); os.write(2, b'err')"
    )
    tail = run(tmp_path, script)["log_tail"]
    assert tail == ["line"] * 28 + ["100% \ufffd", "err"]
    assert (tmp_path / "logs/job.log").read_bytes().count(b"line") == 99


def test_names_and_secrets_stay_out_of_the_result(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "inherited-secret")
    script = f"""
        import os, sys
        print(os.environ["HF_TOKEN"], sys.argv, os.getcwd(), "on", {socket.gethostname()!r})
        raise ValueError("/scratch/{getpass.getuser()}/data https://me:hunter2@example.invalid")
    """
    argv = ["python", "train.py", "--api-key", "argument-secret"]
    launched = run(tmp_path, script, argv, env={"DB_PASSWORD": "config-secret"})
    text = json.dumps({**launched, "dependencies": None})
    for private in (
        "-secret",
        "hunter2",
        str(tmp_path),
        f"/{getpass.getuser()}/",
        f"on {socket.gethostname()}",
    ):
        assert private not in text
    assert launched["command"] == "DB_PASSWORD='<hidden>' python train.py --api-key '<hidden>'"


@pytest.mark.parametrize(
    ("held_alone", "timed", "holder"),
    [(True, False, "a timed"), (True, True, "a timed"), (False, True, "an untimed")],
)
def test_a_timed_job_never_overlaps_another(tmp_path, held_alone, timed, holder):
    said = queue.Queue()
    job = Job(["touch", "ran"], 2, timed=timed, writable=["."])
    thread = threading.Thread(target=launch, args=(job, tmp_path, tmp_path / "log", said.put))
    with machine_lock(exclusive=held_alone):
        thread.start()
        line = said.get(timeout=60)
        thread.join(0.5)
        assert not (tmp_path / "ran").exists()
    thread.join()
    assert (tmp_path / "ran").exists()
    assert line.startswith(f"waiting for {holder} job on this machine, process {os.getpid()} of ")


HOLD = """
import os
from samestep.run.locks import machine_lock, part_lock
with machine_lock(exclusive=False), part_lock("GPU-1"):
    if os.environ.get("LEAVE") and os.fork():
        os._exit(0)
    print(flush=True)
    os.read(0, 1)
"""


@contextlib.contextmanager
def held_by(folder, *arguments, **env):
    """The holder, and what a job says that waits for it. The holder ends when that has been said."""
    (folder / "samestep").write_text(HOLD)
    command = [sys.executable, str(folder / "samestep"), *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | env, **pipes) as holder:
        holder.stdout.readline()
        said = []
        yield holder, said, lambda line: (said.append(line), holder.stdin.close())


def test_a_wait_names_the_holder_without_its_secrets(tmp_path):
    inner = """sh -c 'python a.py --api-key "open sesame" --to hunter22'"""
    arguments = ["compare", inner, "env DB_PASSWORD=swordfish", "\x1b"]
    with (
        held_by(tmp_path, *arguments, HF_TOKEN="hunter22") as (holder, said, on_wait),
        machine_lock(True, on_wait),
    ):
        assert said == [
            f"waiting for an untimed job on this machine, process {holder.pid} of {getpass.getuser()}: "
            """samestep compare sh -c 'python a.py --api-key "<hidden>" --to <hidden>' """
            r"env DB_PASSWORD=<hidden> \x1b"
        ]


def test_a_wait_for_a_holder_that_cannot_be_seen(tmp_path):
    with held_by(tmp_path, LEAVE="1") as (holder, said, on_wait):
        holder.wait()
        with machine_lock(True, on_wait):
            unseen = "a process that cannot be seen from here, as in another container"
            assert said == [f"waiting for an untimed job on this machine, {unseen}"]


def test_a_wait_for_a_gpu_names_its_holder(tmp_path, monkeypatch):
    card = gpus.Card("0", "GPU-1")
    monkeypatch.setattr(gpus, "visible", lambda job: [card])
    job = Job([], 0, device="cuda")
    with held_by(tmp_path, "step") as (holder, said, on_wait), gpus.claimed(job, on_wait) as cards:
        who = f"process {holder.pid} of {getpass.getuser()}: samestep step"
        assert (cards, said) == ([card], [f"waiting for the GPU of an untimed job, {who}"])


def test_untimed_jobs_share_the_machine(tmp_path):
    with machine_lock(exclusive=False):
        assert run(tmp_path, "", timed=False)["status"] == "completed"


def test_a_project_has_one_holder(tmp_path):
    lock_project(tmp_path / "lock")
    with pytest.raises(UserError, match="Another run is active"):
        lock_project(tmp_path / "lock")


def test_a_dependency_changes_by_content_not_by_time(tmp_path):
    (tmp_path / "table.bin").write_text("1")
    entries = run(tmp_path, "", inputs=["*.bin"])["dependencies"]
    (tmp_path / "table.bin").write_text("1")
    assert Changes(tmp_path).first(entries) is None
    (tmp_path / "table.bin").write_text("2")
    assert Changes(tmp_path).first(entries) == "table.bin changed"


def test_a_file_edited_during_the_run_counts_as_changed(tmp_path):
    script = "import os, time; time.sleep(0.1); os.system('echo >> train.py')"
    entries = run(tmp_path, script, writable=["."])["dependencies"]
    assert Changes(tmp_path).first(entries) == "train.py changed"


@pytest.mark.parametrize(
    ("script", "change"),
    [
        ("text = open('data/a').read(); open('data/a', 'w').write(text)", "data/a"),
        ("import baselines.rate", "baselines/rate.py"),
        ("import os; os.listdir('data'); open('data/cache', 'w')", "data/b"),
        ("import glob; glob.glob('*.csv')", "b.csv"),
    ],
)
def test_a_change_is_seen_beside_the_jobs_own_output(tmp_path, script, change):
    for name in ("data/a", "baselines/rate.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("1")
    entries = run(tmp_path, script)["dependencies"]
    assert Changes(tmp_path).first(entries) is None
    (tmp_path / change).write_text("2")
    assert Changes(tmp_path).first(entries)


def test_git_state(tmp_path):
    assert git_state(tmp_path) is None
    subprocess.run("git init -q && git commit -qm a --allow-empty", shell=True, cwd=tmp_path, check=True)
    clean = git_state(tmp_path)
    (tmp_path / "new.py").touch()
    assert (len(clean["revision"]), clean["dirty"], git_state(tmp_path)["dirty"]) == (40, False, True)
