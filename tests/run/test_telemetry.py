"""Against a stand-in for NVML. test_gpu.py holds the tests against the real one."""

import dataclasses
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pynvml
import pytest
from jobs import SETUP, run
from pairs import one_pair
from records import measurement, record, report, speed_check, verdict

from samestep.common.processes import descendants
from samestep.config.cases import Speed
from samestep.records.extract import extract
from samestep.records.telemetry import summary
from samestep.report import tables
from samestep.run import gpus, nvml, telemetry
from samestep.run.job import Job

CARDS = [gpus.Card("3", "a"), gpus.Card("5", "b")]


@pytest.fixture
def state(monkeypatch):
    """By card: its processes. Every other call of the real binding finds no driver."""
    listed = {"a": [], "b": []}
    answers = {
        "HandleByUUID": lambda uuid: uuid.removeprefix("GPU-"),
        "ComputeRunningProcesses": lambda card: [SimpleNamespace(pid=pid) for pid in listed[card]],
        "UtilizationRates": lambda card: SimpleNamespace(gpu={"a": 90, "b": 10}[card]),
        "CurrentClocksEventReasons": lambda _: pynvml.nvmlClocksEventReasonSwPowerCap | 1,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
    for name in ("MemoryInfo", "PowerUsage", "TotalEnergyConsumption"):
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", unsupported)
    monkeypatch.setattr(nvml, "_library", lambda: pynvml)
    monkeypatch.setattr(gpus, "_listed", lambda _: CARDS)
    return listed


def unsupported(_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.mark.parametrize(
    ("before", "during", "neighbours"),
    [
        ({"b": [-1]}, {"a": ["own"], "b": [-1]}, 0),
        ({}, {"a": ["own", -1]}, 1),
        # As in a container, where the job's process has another id.
        ({}, {"a": [-2]}, 0),
        ({"a": [-1]}, {"a": [-1, -2]}, 1),
        ({}, {"a": [-1, -2]}, 1),
    ],
)
def test_only_others_on_the_gpus_that_the_job_uses_are_neighbours(state, before, during, neighbours):
    state |= before
    sampler = telemetry.Sampler(CARDS)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        state |= {card: [job.pid if pid == "own" else pid for pid in pids] for card, pids in during.items()}
        sampler.sample(os.getpid())
    [sample] = sampler.samples()
    assert (sample.neighbours, sample.gpu_utilisation, sample.throttles) == (neighbours, 90, ["power cap"])
    assert (sample.milliwatts, sample.millijoules, sample.gpu_bytes) == (None, None, None)


def test_the_oldest_library_can_lack_a_reading_too(state, monkeypatch):
    monkeypatch.delattr(pynvml, "NVMLLibraryMismatchError")
    sampler = telemetry.Sampler(CARDS)
    sampler.sample(os.getpid())
    assert sampler.samples()[0].milliwatts is None


def test_a_job_that_is_never_listed_has_no_count_of_neighbours(state, monkeypatch):
    def too_old(_):
        raise pynvml.NVMLLibraryMismatchError

    for _ in range(2):
        sampler = telemetry.Sampler(CARDS)
        sampler.sample(os.getpid())
        assert sampler.samples()[0].neighbours is None
        monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", too_old)


def test_whole_processes_are_watched_for_neighbours_too(state, tmp_path, monkeypatch):
    def listed(_):
        return [SimpleNamespace(pid=pid) for pid in (-1, *descendants(os.getpid()))]

    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", listed)
    assert (
        one_pair(tmp_path, "0.5", "0.5", ["sleep"], step="process", device="cuda", gpus=1)[1].neighbours == 1
    )


def test_the_throttle_bits_are_the_bindings():
    names = ("EventReasonSwPowerCap", "EventReasonHwSlowdown", "EventReasonSwThermalSlowdown")
    names += ("EventReasonHwThermalSlowdown", "EventReasonHwPowerBrakeSlowdown")
    assert [getattr(pynvml, f"nvmlClocks{name}") for name in names] == [*nvml.THROTTLES]


def test_jobs_get_gpus_of_their_own_and_free_ones_first(state):
    job, waits = Job([], 1, device="cuda", gpus=1), []
    state["a"] = [-1]

    def claim():
        with gpus.claimed(job, waits.append) as cards:
            return gpus.given(job, cards).visible_devices

    with ThreadPoolExecutor() as pool, gpus.claimed(job, pytest.fail) as first:
        with gpus.claimed(job, pytest.fail) as second:
            third = pool.submit(claim)
            while not waits:
                assert not third.done()
                time.sleep(0.01)
        assert (first, second, third.result()) == (CARDS[1:], CARDS[:1], "3")


def sample(at, **fields):
    unknown = dict.fromkeys(field.name for field in dataclasses.fields(telemetry.Sample))
    return unknown | {"at": at, "cpu_seconds": at * 1.5, "resident_bytes": 7} | fields


def test_figures_come_from_the_timed_steps_and_a_short_window_gives_none():
    samples = [sample(t, millijoules=200_000 * max(t, 5), gpu_utilisation=100 * (t >= 5)) for t in range(10)]
    used = summary([{"samples": samples}], (5, 9), 50)
    assert (used.cpu_percent, used.gpu_percent, used.watts, used.joules_per_sample) == (150, 100, 200, 4)
    brief = summary([{"samples": samples}], (4.9, 5.1), 50)
    assert (brief.cpu_percent, brief.gpu_percent, brief.watts, brief.neighbours) == (None,) * 4


def test_on_cpu_use_is_measured_and_the_rest_is_not_available(tmp_path):
    loop = """
held, optimizer = bytes([1]) * (200 << 20), torch.optim.SGD(model.parameters(), lr=0.1)
while True:
    time.sleep(0.3)
    sum(range(10**7))
    model(x).square().mean().backward()
    optimizer.step()
"""
    made = extract(run(tmp_path, SETUP + loop, steps=5, share_import=True), 5, True, 1, 8)
    assert 0 < made.telemetry.cpu_percent < 100
    assert made.telemetry.resident_bytes > 200 << 20
    assert tables.telemetry(report(verdict(made)))[0].rows[0].cells[3:] == ["n/a"] * 6


def test_a_disturbed_comparison_neither_passes_nor_fails():
    for relative in (1.0, 0.5):
        made = measurement([relative] * 6)
        made.pairs[2].neighbours = 1
        check = speed_check(made, Speed(at_least=0.9), record())
        assert (check.outcome, check.reason, check.gates[0].outcome) == (
            "inconclusive",
            "disturbed",
            "inconclusive",
        )


def test_an_exclusive_slurm_job_gets_the_one_gpu_that_it_asked_for(state):
    job = Job([], 1, device="cuda", on_cluster=True)
    with gpus.claimed(job, pytest.fail) as cards:
        assert gpus.given(job, cards).visible_devices == "3"
    assert gpus.ranked([job, Job([], 1, device="cuda")]) == [CARDS[:1], CARDS]
