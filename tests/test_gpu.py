"""Needs a CUDA device, and only torch and pytest."""

import json
import subprocess
import sys
import time

import pytest
import torch
from jobs import LOOP, REPOSITORY, SETUP, TORCHRUN, printed_losses, result, run
from pairs import one_pair, step_seconds
from sides import GRAPHED, take_turn, taking_turns

from samestep.run import gpus
from samestep.run.job import Job, Topology
from samestep.run.spec import Spec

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


@pytest.mark.parametrize(
    "spec", [Spec(driven=True), Spec(driven=True, jitter=20), Spec(driven=True, wide=True)]
)
def test_a_driven_run_on_the_gpu_gets_the_signal_that_it_gets_on_the_cpu(tmp_path, spec):
    on_cpu = result(run(tmp_path, SETUP + LOOP, spec=Spec(driven=True)))["sketches"]["weights"]["weight"]
    on_gpu = result(run(tmp_path, ON_GPU + LOOP, device="cuda", spec=spec))["sketches"]["weights"]["weight"]
    for part in ("gradients", "updates"):
        assert on_gpu[part][-1] == pytest.approx(on_cpu[part][-1], rel=1e-3, abs=1e-5)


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


def test_turns_show_what_an_added_read_of_the_loss_costs(tmp_path):
    loop = """
import sys, time
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
while True:
    time.sleep(0.05)
    torch.cuda._sleep(100_000_000)
    (loss := model(x).square().mean()).backward()
    if sys.argv[1] == "reads":
        loss.item()
    optimizer.step()
"""
    _, pair = one_pair(tmp_path, "overlaps", "reads", ["python", "-c", ON_GPU + loop], device="cuda")
    overlapped, serial = step_seconds(pair)
    assert serial > 1.3 * overlapped


BUSY = """
big = torch.randn(8192, 8192, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
while True:
    until = time.monotonic() + 0.5
    while time.monotonic() < until:
        (big @ big).sum().item()
    model(x).square().mean().backward()
    optimizer.step()
"""


@pytest.fixture
def neighbour():
    script = "import torch; held = torch.ones(1, device='cuda'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        yield
        other.kill()


def test_nvml_sees_the_load_and_counts_only_other_processes_as_neighbours(tmp_path, request):
    pytest.importorskip("pynvml")
    samples = run(tmp_path, ON_GPU + BUSY, steps=8, device="cuda", gpus=1)["samples"]
    earlier, last = samples[-8], samples[-3]
    assert last["gpu_utilisation"] > 80
    assert last["gpu_bytes"] > 2 * 4 * 8192**2
    watts = (last["millijoules"] - earlier["millijoules"]) / (last["at"] - earlier["at"]) / 1000
    assert watts == pytest.approx(last["milliwatts"] / 1000, rel=0.4)
    assert last["throttles"] is not None
    # The job itself is none. pytest may be one.
    assert last["neighbours"] == samples[0]["neighbours"]
    request.getfixturevalue("neighbour")
    assert run(tmp_path, ON_GPU + BUSY, device="cuda")["samples"][-2]["neighbours"] == last["neighbours"] + 1


def test_a_neighbour_marks_a_pair(tmp_path, neighbour):
    pytest.importorskip("pynvml")
    script = ON_GPU + LOOP.replace("range(100)", "range(10**9)")
    assert one_pair(tmp_path, "", "", ["python", "-c", script], device="cuda", gpus=1)[1].neighbours >= 1


def test_the_gpus_are_listed_as_torch_sees_them():
    cards = gpus.visible(Job([], 1, device="cuda"))
    count = torch.cuda.device_count()
    assert [card.uuid for card in cards] == [
        str(torch.cuda.get_device_properties(i).uuid) for i in range(count)
    ]
    by_uuid = {"CUDA_VISIBLE_DEVICES": f"GPU-{cards[-1].uuid}"}
    assert [card.uuid for card in gpus.visible(Job([], 1, device="cuda", env=by_uuid))] == [cards[-1].uuid]
    assert not gpus.visible(Job([], 1, device="cuda", env={"CUDA_VISIBLE_DEVICES": "-1"}))


@pytest.mark.parametrize("topology", [Topology(1, 1), Topology(1, 2), Topology(2, 1)], ids=str)
def test_ranks_meet_over_nccl(tmp_path, topology):
    if topology.ranks > len(gpus.visible(Job([], 1, device="cuda"))):
        pytest.skip(f"needs {topology.ranks} GPUs")
    argv = ["torchrun", str(REPOSITORY / "workloads/lm.py"), "--device", "cuda"]
    launched = run(tmp_path, argv=argv, device="cuda", topology=topology, gpus=topology.processes)
    assert (launched["status"], len(launched["trainers"])) == ("completed", topology.ranks), launched[
        "log_tail"
    ]


@pytest.mark.parametrize("compiled", ["false", "true"])
def test_workers_with_their_own_streams_give_the_eager_outputs(tmp_path, compiled):
    argv = ["python", str(REPOSITORY / "workloads/serve.py"), "--device", "cuda", "--workers", "3"]
    argv += ["--batch-size", "32", "--compile", compiled]
    launched = run(tmp_path, argv=argv, device="cuda", step="process", serving=True)
    assert launched["status"] == "completed", launched["log_tail"]
    account = json.loads(launched["served"])["serving"]
    assert account["output_error"] <= min(10 * account["output_rounding"], 0.01)
    assert (len(account["latencies"]), launched["fingerprint"]["device"]) == (100, "cuda")


def test_the_timers_wait_for_the_device():
    script = """
import samestep, torch
torch.zeros(1, device="cuda")
timer = samestep.TrainingTimer(1, 8)
for _ in timer:
    with timer.epoch():
        torch.cuda._sleep(1_000_000_000)
    torch.cuda._sleep(1_000_000_000)
assert timer.totals[0] > 0.4, timer.totals
"""
    subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY / "src", check=True)


def test_workers_are_forked_while_the_probe_holds_events(tmp_path):
    new_worker = "    list(torch.utils.data.DataLoader([0], num_workers=1, multiprocessing_context='fork'))\n"
    assert len(result(run(tmp_path, ON_GPU + LOOP + new_worker, steps=5, device="cuda"))["losses"]) == 5


def test_attentions_backward_repeats_itself_in_a_deterministic_run(tmp_path):
    attention = """
model, x = torch.nn.Linear(64, 64).cuda(), torch.randn(1, 2, 4096, 64, device="cuda")
attend = torch.nn.functional.scaled_dot_product_attention
model.register_forward_hook(lambda _, __, out: attend(*[out.half()] * 3, is_causal=True).float() * 64)
"""
    script = SETUP + attention + LOOP.replace("0.1", "1e-4")
    first, second = (result(run(tmp_path, script, device="cuda", deterministic=True)) for _ in range(2))
    assert first["weights_finite"]
    assert first["weights"] == second["weights"] != first["initial_weights"]
    assert "non-deterministic" not in (tmp_path / "logs/job.log").read_text()


@pytest.mark.parametrize(
    ("part", "use", "expected"),
    [
        ("Parameter(torch.ones(1, 4, 4))", "x @ model.part", 23),
        ("LSTM(4, 4)", "model.part(x)[0]", 10),
        ("Conv1d(8, 8, 1)", "model.part(x)", 10),
    ],
)
def test_by_default_only_cudnn_computes_in_tf32(tmp_path, part, use, expected):
    if torch.version.hip or torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs an NVIDIA GPU with TF32")
    model = f"model.part = torch.nn.{part}\nmodel.register_forward_pre_hook(lambda model, _: {use})\n"
    script = ON_GPU + model + "model.cuda()\n" + LOOP
    assert result(run(tmp_path, script, device="cuda", spec=Spec()))["sketches"]["bits"] == expected


@pytest.mark.parametrize("part", ["whole", "half"])
def test_the_replays_of_a_cuda_graph_are_recorded_and_take_turns(tmp_path, part):
    eager, graphed = (
        result(run(tmp_path, argv=[*GRAPHED, "cuda", how], steps=6, device="cuda")) for how in ("eager", part)
    )
    assert graphed["losses"] == pytest.approx(eager["losses"], rel=1e-5)
    with taking_turns(tmp_path, [*GRAPHED, "cuda", part], device="cuda") as side:
        assert take_turn(side, 20) == [1, 20]


def test_nccls_watchdog_does_not_count_the_time_spent_frozen(tmp_path):
    loop = """
import datetime
torch.distributed.init_process_group("nccl", timeout=datetime.timedelta(seconds=10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
while True:
    time.sleep(0.3)
    torch.distributed.all_reduce(x)
    optimizer.step()
"""
    (tmp_path / "train.py").write_text(ON_GPU + loop)
    one_rank = [*TORCHRUN[:2], "1", *TORCHRUN[3:], "train.py"]
    with taking_turns(tmp_path, one_rank, device="cuda") as side:
        take_turn(side, 1)
        time.sleep(11)
        assert take_turn(side, 3) == [1, 1, 3]
    assert "Watchdog caught" not in (tmp_path / "job.log").read_text()


def test_a_run_whose_optimizer_is_offloaded_is_a_gpu_run(tmp_path):
    offloaded = "model.forward = lambda x: x.cuda() @ model.weight.cuda().T + model.bias.cuda()\n"
    assert run(tmp_path, SETUP + offloaded + LOOP, device="cuda")["fingerprint"]["device"] == "cuda"
    with taking_turns(tmp_path, ["python", "train.py"], device="cuda") as side:
        assert side.about["software"]["device"] == "cuda"


def test_the_peak_is_that_of_the_fullest_gpu(tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs 2 GPUs")
    parallel = "model, held = torch.nn.DataParallel(model), torch.empty(1 << 28, device='cuda:1')\n"
    assert result(run(tmp_path, ON_GPU + parallel + LOOP, device="cuda"))["memory"]["cuda_bytes"] >= 1 << 30
