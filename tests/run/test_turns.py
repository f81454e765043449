"""Real processes taking turns. Steps sleep, and only their least time is asserted."""

import itertools
import os
import signal
import socket
import subprocess
import sys

import pytest
from jobs import LOOP, REPOSITORY, SETUP, processes_in, wait_until
from pairs import PACED, one_pair, step_seconds

from samestep.common.processes import process_status
from samestep.config.cases import Speed
from samestep.measure import profiling
from samestep.measure.profiling import with_profiles
from samestep.records.measurement import Measurement
from samestep.run import memory
from samestep.run.job import Job
from samestep.run.pair import Pair, Series
from samestep.run.timed_process import SideError


def test_warm_up_and_compilation_are_left_out_and_a_recurring_cost_is_not(tmp_path):
    pairing, pair = one_pair(tmp_path, "steps=70", "steps=70 slow_start=5 compile=8 tenth=0.2", step="auto")
    assert (pairing.step, pairing.method, pairing.device) == ("optimizer", "turns", "cpu")
    assert [side.last_compiled >= 0 for side in pair.sides] == [False, True]
    assert pair.steps(0, pair.warmup) >= 8
    steps = list(itertools.chain(*pair.sides[1].turns))
    # Four optimizers make one step, or the cost would show in every fortieth.
    assert min(steps[9::10]) >= 0.2
    assert step_seconds(pair)[1] > 0.015
    assert not processes_in(tmp_path)


def test_a_waiting_sides_workers_neither_load_nor_sleep(tmp_path):
    diary = tmp_path / "notes/diary"
    sides = [f"kind=batch workers=2 diary={diary} {own}" for own in ("name=a load=0.02", "name=b load=0.2")]
    pairing, pair = one_pair(tmp_path, *sides, step="batch", writable=["notes"])
    assert pairing.method == "turns"
    # Two workers, less what was queued at the start. Unfrozen, they would have caught up between turns.
    assert step_seconds(pair)[0] > 0.008
    assert step_seconds(pair)[1] > 0.08
    assert len(list(itertools.groupby(diary.read_text()))) <= 2 * pair.rounds


def test_a_full_queue_does_not_hide_a_loader_that_is_a_little_too_slow(tmp_path):
    # The queue fills in the first step. It would last for 100 steps, at the pace of the model.
    words = "kind=forward workers=2 prefetch=10 first=2 step=0.02 load=0.05"
    _, pair = one_pair(tmp_path, words, words, step="forward")
    assert min(step_seconds(pair)) > 0.0235


def free_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


def test_forked_ranks_take_turns_although_both_sides_name_one_port(tmp_path):
    words = f"kind=forward steps=40 spawn={free_port()}"
    pairing, pair = one_pair(tmp_path, words, f"{words} step=0.02", step="forward")
    assert (pairing.method, pairing.obstacle) == ("turns", "")
    assert step_seconds(pair)[1] >= 0.02
    assert not processes_in(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("rendezvous", ["--standalone", "--master-addr=127.0.0.1 --master-port={port}"])
def test_torchrun_takes_turns(tmp_path, rendezvous):
    program = ["torchrun", "--nproc-per-node=2", *rendezvous.format(port=free_port()).split(), PACED[1]]
    pairing, pair = one_pair(tmp_path, "", "step=0.02", program)
    assert (pairing.method, pairing.obstacle) == ("turns", "")
    assert step_seconds(pair)[1] >= 0.02
    assert not processes_in(tmp_path)


@pytest.mark.parametrize("kind", ["forward", "batch"])
def test_what_a_step_is_is_found_out_and_an_early_end_is_not_padded(tmp_path, kind):
    pairing, pair = one_pair(tmp_path, f"kind={kind} steps=30", f"kind={kind} steps=20", step="auto")
    assert (pairing.step, pairing.ended_early) == (kind, {1})
    assert 15 <= pair.steps() <= 20
    assert [side.samples for side in pair.sides] == [1, 1]


def test_sides_that_exclude_each_other_alternate_as_whole_processes(tmp_path):
    (tmp_path / "lock").touch()
    words = "kind=batch lock=lock steps=30"
    pairing, pair = one_pair(tmp_path, words, words, step="batch", writable=["lock"])
    assert pairing.method == "processes"
    assert "does not run beside the reference (exit code 1: BlockingIOError" in pairing.obstacle
    assert [*map(len, pair.sides[0].turns)] == [*map(len, pair.sides[1].turns)]
    assert pair.timed_steps > 5


def test_sides_too_large_to_fit_twice_alternate_as_whole_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 50 << 20)
    pairing, _ = one_pair(tmp_path, "kind=batch steps=30", "kind=batch steps=30", step="batch")
    assert (pairing.method, pairing.obstacle) == ("processes", "the sides do not fit in memory together")


def test_a_crash_in_mid_run_names_the_side_and_the_cause(tmp_path):
    with pytest.raises(SideError) as raised:
        one_pair(tmp_path, "kind=batch", "kind=batch crash=9", step="batch")
    assert (raised.value.side, raised.value.cause) == (1, "exit code 1: AssertionError: planted")
    assert not processes_in(tmp_path)


def test_a_side_that_hangs_times_out(tmp_path):
    with pytest.raises(SideError) as raised:
        one_pair(tmp_path, "600", "600", ["sleep"], step="auto", timeout=0.5)
    assert raised.value.status == "timeout"
    assert not processes_in(tmp_path)


@pytest.mark.parametrize(("env", "steadied"), [({}, True), ({"MALLOC_TOP_PAD_": "1"}, False)])
def test_the_allocator_is_steadied_unless_a_side_chooses_its_own(tmp_path, env, steadied):
    pairing, _ = one_pair(tmp_path, "", "", ["env"], step="process", env=env)
    assert (
        pairing.steady_allocator == steadied == ("MALLOC_MMAP_MAX_=0" in (tmp_path / "new.log").read_text())
    )


@pytest.mark.parametrize("guards_too", [False, True])
def test_no_frozen_process_outlives_a_killed_coordinator(tmp_path, guards_too):
    # A session of its own, as torchrun gives its ranks, is out of reach of the signals for orphans.
    script = """
from pathlib import Path
from pairs import PACED, one_pair
words = "kind=batch workers=1 load=0.5"
one_pair(Path.cwd(), words, words, ["setsid", "--wait", *PACED], step="batch")
"""
    env = {**os.environ, "PYTHONPATH": f"{REPOSITORY / 'tests/helpers'}:{REPOSITORY / 'src'}"}
    coordinator = subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=env)

    def statuses():
        return {pid: status for pid in processes_in(tmp_path) if (status := process_status(pid))}

    wait_until(lambda: sum(status[0] == b"T" for status in statuses().values()) >= 3)
    coordinator.send_signal(signal.SIGSTOP)
    for pid, status in statuses().items():
        if guards_too and int(status[1]) == coordinator.pid:
            os.kill(pid, signal.SIGKILL)
    coordinator.kill()
    coordinator.wait()
    wait_until(lambda: not processes_in(tmp_path), 30)


@pytest.mark.parametrize(("before", "forks"), [("", True), ("os.environ['OMP_NUM_THREADS'] = '2'", False)])
def test_sides_are_forks_unless_a_script_prepares_its_import_of_torch(tmp_path, before, forks):
    says = "print('threads', torch.get_num_threads())"
    loop = LOOP.replace("range(100)", "range(10**6)").replace(
        'print("loss", loss.item().hex())', "time.sleep(0.01)"
    )
    (tmp_path / "train.py").write_text(f"import os\n{before}\n{SETUP}{says}{loop}")
    pairing, pair = one_pair(tmp_path, "", "", ["python", "train.py"])
    assert (pairing.forks, pair.sides[0].import_seconds > 0) == (forks, forks)
    assert f"threads {1 if forks else 2}" in (tmp_path / "new.log").read_text()
    assert pair.timed_steps % 10 == 0
    assert [len(side.waits) for side in pair.sides if forks] == [pair.rounds] * 2 * forks


@pytest.mark.parametrize(("steps", "least"), [(70, 10), (11, 6)])
def test_a_turn_on_a_device_has_enough_steps_to_fill_its_queue(tmp_path, steps, least):
    words = f"steps={steps} step=0.04 first=0.1"
    _, pair = one_pair(tmp_path, words, words, taken_for="cuda", pairs=1 + (steps < 13))
    assert pair.timed_steps >= least
    assert min(len(turn) for side in pair.sides for turn in side.turns[pair.warmup :]) >= least


def test_sides_that_want_the_same_port_are_both_profiled(tmp_path):
    meets = f"import torch, time; store = torch.distributed.TCPStore('127.0.0.1', {free_port()}, 1, True)"
    (tmp_path / "train.py").write_text("\n".join([meets, "time.sleep(0.5)", SETUP, LOOP]))
    jobs, logs = [Job(["python", "train.py"], 10)] * 2, [tmp_path / "old.log", tmp_path / "new.log"]
    pair = Pair([Series(turns=[[0.01], [0.01] * 20], waits=[0, 0])] * 2, 1)
    measured = Measurement(step_is="optimizer", pairs=[pair], pair_seconds=[1], has_forked=True)
    profiled = with_profiles(measured, Speed(), jobs, tmp_path, logs, logs)
    assert [each.work.steps for each in profiled.profiles] == [10, 10]


@pytest.mark.parametrize("disturbed", [0, 1])
def test_a_profile_made_while_the_machine_was_slow_is_made_again(tmp_path, monkeypatch, disturbed):
    (tmp_path / "train.py").write_text("\n".join([SETUP, LOOP]))
    jobs, logs = [Job(["python", "train.py"], 10)] * 2, [tmp_path / "old.log", tmp_path / "new.log"]
    pair = Pair([Series(turns=[[step]] * 40) for step in (0.01, 0.02)], 1)
    measured = Measurement(step_is="optimizer", pairs=[pair] * 8, pair_seconds=[1] * 8, has_forked=True)
    made, extract = [], profiling.extract_profile

    def slow_once(run):
        made.append(profile := extract(run))
        if len(made) == disturbed + 1:
            profile.costs[:] = [each._replace(seconds=each.seconds * 1000) for each in profile.costs]
        return profile

    monkeypatch.setattr(profiling, "extract_profile", slow_once)
    traces = [tmp_path / "old.json.gz", tmp_path / "new.json.gz"]
    profiles = with_profiles(measured, Speed(), jobs, tmp_path, logs, traces).profiles
    assert (profiles[disturbed].costs, profiles[1 - disturbed].costs) == (
        made[2].costs,
        made[1 - disturbed].costs,
    )
