"""Each fault of the original iterator timers has a test here. That of CUDA also has one in test_gpu.py."""

import csv
import sys
from types import SimpleNamespace

import pytest

from samestep import RunTimer, TrainingTimer
from samestep.common import timers


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when the test adds to `now`."""
    clock = SimpleNamespace(now=100.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(timers, "time", clock)
    return clock


def rows(timer, tmp_path):
    timer.write_csv(tmp_path / "times.csv")
    return list(csv.reader((tmp_path / "times.csv").read_text().splitlines()))


def test_the_run_timer_times_the_body_and_prints_it(tmp_path, capsys, clock):
    timer = RunTimer(2)
    for run in timer:
        clock.now += 0.25 * run
    assert rows(timer, tmp_path) == [["iter_total"], ["0.0"], ["0.25"]]
    assert capsys.readouterr().out.splitlines() == ["run 0: 0.000 s", "run 1: 0.250 s"]


def test_without_doubling_the_batch_size_stays_and_the_csv_is_written(tmp_path):
    timer = TrainingTimer(2, 32)
    assert [(size, timer.add_epoch(1), timer.add_epoch(2))[0] for _, size in timer] == [32, 32]
    header, first, _ = rows(timer, tmp_path)
    assert (header, first[:3]) == (["epoch_0", "epoch_1", "avg", "iter_total"], ["1.0", "2.0", "1.5"])


def test_an_odd_batch_size_is_kept():
    assert list(TrainingTimer(3, 7, double=True)) == [(0, 7), (1, 14), (2, 28)]


@pytest.mark.parametrize("timer", [RunTimer(5), TrainingTimer(5, 8)])
def test_leaving_the_loop_early_loses_no_run(timer, tmp_path):
    for number, _ in enumerate(timer):
        if number == 1:
            break
    totals = timer.totals
    assert (len(rows(timer, tmp_path)), timer.totals) == (3, totals)


def test_runs_of_unequal_length_keep_their_columns(tmp_path):
    timer = TrainingTimer(3, 4, double=True)
    for run, _ in timer:
        for _ in range([1, 2, 0][run]):
            timer.add_epoch(3)
    assert [row[:4] for row in rows(timer, tmp_path)] == [
        ["epoch_0", "epoch_1", "batch_size", "avg"],
        ["3.0", "", "4", "3.0"],
        ["3.0", "3.0", "8", "3.0"],
        ["", "", "16", ""],
    ]


def test_queued_work_is_waited_for_on_the_gpus_in_use_alone(monkeypatch, clock):
    queued = {0: 0.0, 2: 0.0}

    def synchronize(device):
        clock.now += queued[device]
        queued[device] = 0

    cuda = SimpleNamespace(is_initialized=lambda: True, device_count=lambda: 3, current_device=lambda: 0)
    vars(cuda).update(memory_reserved=lambda device: device == 2, synchronize=synchronize)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    timer = RunTimer(1)
    for _ in timer:
        queued[2] = 0.25
    assert timer.totals == [0.25]


def test_misuse_is_named():
    with pytest.raises(ValueError, match="batch_size must be at least 1"):
        TrainingTimer(1, 0)
    with pytest.raises(RuntimeError, match="inside the loop"):
        TrainingTimer(1, 1).add_epoch(1)
