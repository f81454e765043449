"""Needs a CUDA device, and only torch and pytest."""

import pytest
import torch
from jobs import LOOP, REPOSITORY, SETUP, printed_losses, result, run
from pairs import one_pair, step_seconds

from samestep.run.job import OpenLoop

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]

ON_GPU = SETUP + "model, x = model.cuda(), x.cuda()\n"


def test_losses_memory_and_fingerprint(tmp_path):
    launched = run(tmp_path, ON_GPU + LOOP, device="cuda")
    assert result(launched)["losses"] == printed_losses(tmp_path)
    assert result(launched)["memory"]["cuda_bytes"] > 0
    assert launched["fingerprint"]["gpu"]["name"] == torch.cuda.get_device_name()
    assert launched["fingerprint"]["gpu"]["driver"]


def test_steps_are_timed_on_the_device_without_waiting_for_it(tmp_path):
    loop = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(9):
    torch.cuda._sleep(1_000_000_000)
    busy = torch.cuda.Event()
    busy.record()
    model(x).square().mean().backward()
    optimizer.step()
    assert step < 2 or not busy.query(), "the probe waited for the device"
"""
    # A billion cycles take over 0.2 s at any clock rate, and the host queues a step far sooner.
    assert min(result(run(tmp_path, ON_GPU + loop, steps=6, device="cuda"))["seconds"][2:]) > 0.2


@pytest.mark.parametrize("kind", ["plain", "repeat", "jitter"])
def test_a_trace_on_the_gpu_gets_the_signal_that_it_gets_on_the_cpu(tmp_path, kind):
    on_cpu = result(run(tmp_path, SETUP + LOOP, open_loop=OpenLoop()))["trace"]["parameters"]["weight"]
    traced = result(run(tmp_path, ON_GPU + LOOP, device="cuda", open_loop=OpenLoop(kind)))["trace"]
    for part in ("gradients", "updates"):
        assert traced["parameters"]["weight"][part][-1] == pytest.approx(on_cpu[part][-1], rel=1e-3, abs=1e-6)


def test_running_out_of_device_memory_is_named(tmp_path):
    script = "import torch; torch.empty(1 << 42, device='cuda')"
    assert run(tmp_path, script, device="cuda")["status"] == "out_of_memory"


@pytest.mark.parametrize(
    "workload", [["lm.py"], *(["classifier.py", "--opt-level", level] for level in ("O0", "O1", "O2", "O3"))]
)
def test_the_workloads_repeat_bit_for_bit(tmp_path, workload):
    argv = ["python", str(REPOSITORY / "workloads" / workload[0]), *workload[1:], "--device", "cuda"]
    first, second = (result(run(tmp_path, argv=argv, steps=10, device="cuda")) for _ in range(2))
    assert (first["losses"], first["weights"]) == (second["losses"], second["weights"])
    assert first["weights"] != first["initial_weights"]


def test_a_turn_ends_when_the_device_is_done_not_when_its_work_is_queued(tmp_path):
    loop = """
import sys
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
while True:
    torch.cuda._sleep(int(sys.argv[1]))
    model(x).square().mean().backward()
    optimizer.step()
"""
    pairing, pair = one_pair(tmp_path, "0", "200000000", ["python", "-c", ON_GPU + loop], device="cuda")
    assert (pairing.method, pairing.device) == ("turns", "cuda")
    assert step_seconds(pair)[1] > 0.04
