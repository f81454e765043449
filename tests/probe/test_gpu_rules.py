"""What goes wrong in jobs on GPUs, as far as a CPU can show it. tests/test_gpu.py has the rest."""

import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from comparisons import said, slow
from jobs import LOOP, SETUP, TORCHRUN, printed_losses, result
from jobs import run as run_afresh
from sides import GRAPHED, take_turn, taking_turns

from samestep.run import nodes
from samestep.run.job import Job, Topology
from samestep.run.spec import Spec


def run(*args, **settings):
    return run_afresh(*args, **{"share_import": True, "timed": False, **settings})


def test_a_forked_worker_frees_none_of_the_probes_events(tmp_path):
    events = """
class Event(float):
    def __del__(self, owner=os.getpid()):
        if os.getpid() != owner:
            os.abort()
sys.modules["_samestep_probe.clock"].HostClock.mark = lambda _: Event(time.monotonic())
"""
    new_worker = "    list(torch.utils.data.DataLoader([0], num_workers=1, multiprocessing_context='fork'))\n"
    assert len(result(run(tmp_path, SETUP + events + LOOP + new_worker))["losses"]) == 3


@pytest.mark.parametrize(
    ("operation", "warns_only"), [("", False), ("x.put_(torch.tensor([0]), torch.ones(1))", True)]
)
def test_determinism_is_strict_unless_an_operation_has_no_such_kernel(tmp_path, operation, warns_only):
    check = f"""
{operation}
assert torch.are_deterministic_algorithms_enabled()
assert torch.is_deterministic_algorithms_warn_only_enabled() == {warns_only}
"""
    assert result(run(tmp_path, SETUP + check + LOOP, deterministic=True))["stopped"]


def bits(folder, script):
    """As the ordinary run and open loop read them."""
    runs = (run(folder, script, steps=2, spec=spec) for spec in (Spec(), Spec(driven=True)))
    return tuple(result(each)["sketches"]["bits"] for each in runs)


FSDP2 = """
from torch.distributed import fsdp, init_device_mesh
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
model.compile(backend="aot_eager")
model = torch.nn.Sequential(model)
policy = fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.float32, output_dtype=torch.float32)
fsdp.fully_shard(model, mesh=init_device_mesh("cpu", (1,)), mp_policy=policy)
"""
CAST_INSIDE = """
model.forward = lambda x: (x.bfloat16() @ model.weight.T.bfloat16()).float() + model.bias
model.compile(backend="aot_eager")
"""


@pytest.mark.parametrize(
    "how", [FSDP2, pytest.param(CAST_INSIDE, marks=pytest.mark.slow)], ids=["fsdp2", "cast"]
)
def test_bf16_is_seen_in_compiled_code(tmp_path, how):
    assert bits(tmp_path, SETUP + how + LOOP) == (7, 7)


# cuDNN's defaults: its convolutions and RNNs round their inputs to 10 bits, and products do not.
LIKE_CUDNN = """
def in_tf32(function):
    def rounded(value):
        if isinstance(value, (list, tuple)):
            return [rounded(each) for each in value]
        return value.half().float() if getattr(value, "dtype", None) == torch.float32 else value
    return lambda *args: function(*rounded(args))
torch.conv2d, torch.lstm = in_tf32(torch.conv2d), in_tf32(torch.lstm)
from torch.nn import Conv1d, GRU, Parameter, functional
"""


@pytest.mark.parametrize(
    ("part", "use", "expected"),
    [
        ("Parameter(torch.ones(1, 4, 4))", "x @ model.part", 23),
        ("GRU(4, 4)", "model.part(x)[0]", 10),
        *slow([("Conv1d(8, 8, 1).requires_grad_(False)", "model.part(x)", 10)]),
        *slow([("Parameter(torch.ones(8, 8, 1))", "functional.conv1d(x, model.part)", 10)]),
    ],
)
def test_tf32_is_read_from_the_kernels_that_the_model_uses(tmp_path, part, use, expected):
    model = f"model.part = {part}\nmodel.register_forward_pre_hook(lambda model, _: {use})\n"
    assert bits(tmp_path, SETUP + LIKE_CUDNN + model + LOOP) == (expected, expected)


@pytest.mark.parametrize("part", ["whole", "half"])
def test_each_replay_of_a_graph_is_a_step_with_its_own_loss(tmp_path, part):
    eager, graphed = (result(run(tmp_path, argv=[*GRAPHED, how], steps=6)) for how in ("eager", part))
    assert (graphed["losses"], graphed["weights"]) == (eager["losses"], eager["weights"])
    assert len(set(graphed["losses"])) == 6


@pytest.mark.parametrize("spec", [Spec(wide=True), Spec(driven=True)])
def test_a_run_that_must_see_inside_each_step_names_the_graph(tmp_path, spec):
    assert (
        run(tmp_path, argv=GRAPHED, steps=6, spec=spec)["gave_up"] == "it replays its steps from a CUDA graph"
    )


def test_a_graph_that_ends_the_following_of_a_run_is_no_divergence(compare):
    check = compare("eager", "late", script="graphed.py", follow_seconds=60)
    assert (check.verdict, "CUDA graph" in said(check)) == ("inconclusive", True), said(check)


@pytest.mark.parametrize("how", slow(["", "reads-bits"]))
def test_an_adam_that_keeps_its_step_on_the_device_is_equivalent(compare, how):
    check = compare(f"{how} adam long-memory", f"{how} adam long-memory capturable")
    assert check.verdict == "equivalent", said(check)


@pytest.mark.parametrize("step", ["optimizer", "forward"])
def test_replays_take_turns(tmp_path, step):
    with taking_turns(tmp_path, GRAPHED, step=step) as side:
        assert take_turn(side, 20) == [1, 20]


@pytest.mark.slow
def test_a_collective_does_not_time_out_while_its_side_is_frozen(tmp_path):
    loop = """
import datetime
from torch import distributed
distributed.init_process_group("gloo")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
distributed.barrier()
group = distributed.new_group(timeout=datetime.timedelta(seconds=1))
while True:
    early = distributed.get_rank() == 0 and distributed.all_reduce(x, group=group, async_op=True)
    optimizer.step()
    (early or distributed.all_reduce(x, group=group, async_op=True)).wait()
"""
    (tmp_path / "train.py").write_text(SETUP + loop)
    with taking_turns(tmp_path, [*TORCHRUN, "train.py"]) as side:
        time.sleep(1.5)
        assert take_turn(side, 2) == [1, 2]


CHUNKED = """
body, optimizer = torch.nn.Linear(4, 4), torch.optim.SGD(model.parameters(), lr=0.1)

@torch.enable_grad()
def in_chunks(hidden):
    cut, total = hidden.detach().requires_grad_(), 0
    for chunk in cut.chunk(2):
        (part := model(chunk).square().sum()).backward()
        total += part.detach()
    return total, cut.grad

class Joint(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden, done):
        total, context.gradient = done or in_chunks(hidden)
        return total.clone()

    @staticmethod
    def backward(context, gradient):
        return context.gradient * gradient, None

def inside(hidden):
    return Joint.apply(hidden, None) / 8

def beforehand(hidden):
    return Joint.apply(hidden, in_chunks(hidden)) / 8

def unchunked(hidden):
    return Joint.apply(hidden, (hidden.detach().sum(), torch.ones_like(hidden)))

for loss_of in (inside, beforehand, unchunked):
    total = 0
    for hidden in [body(part.clone().requires_grad_()) for part in x.chunk(2)]:
        (loss := loss_of(hidden)).backward()
        total += loss.item()
    print("loss", total.hex())
    optimizer.step()
"""


def test_a_chunked_loss_counts_once(tmp_path):
    assert result(run(tmp_path, SETUP + CHUNKED))["losses"] == printed_losses(tmp_path)


def write_modules(folder, sources):
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(source)


ENGINE = """
class DeepSpeedEngine:
    def gradient_accumulation_steps(self):
        return 4

    def scale(self, loss):
        return loss * 1024

    def _backward_prologue_per_tensor(self, gradient):
        return gradient / 4

    def backward(self, loss, scale_wrt_gas=True):
        (loss.float() * 1024).backward()
"""


@pytest.mark.parametrize("backward", ["engine.backward(loss)", "engine.scale(loss).backward()"])
def test_deepspeeds_loss_is_unscaled_and_divided_by_the_steps_of_accumulation(tmp_path, backward):
    """The package stands in for an engine that divides the gradient of the model's output."""
    write_modules(tmp_path, {"deepspeed/runtime/engine.py": ENGINE})
    engine = """
from deepspeed.runtime.engine import DeepSpeedEngine
engine = DeepSpeedEngine()
model.register_forward_hook(lambda *all: all[2].register_hook(engine._backward_prologue_per_tensor) and None)
"""
    script = SETUP + engine + LOOP.replace("loss.backward()", backward).replace("0.1", "1e-4")
    assert result(run(tmp_path, script))["losses"] == [loss / 4 for loss in printed_losses(tmp_path)]


def test_megatrons_last_stage_has_its_unscaled_loss(tmp_path):
    """The package stands in for Megatron-LM, whose schedules need a GPU."""
    sources = {
        "pipeline_parallel/schedules.py": "def deallocate_output_tensor(out, on): out.data = out.new_ones(1)",
        "optimizer/optimizer.py": "class MegatronOptimizer:\n def scale_loss(self, loss): return loss * 1024",
    }
    write_modules(tmp_path / "megatron/core", sources)
    imports = """
from megatron.core.optimizer.optimizer import MegatronOptimizer
from megatron.core.pipeline_parallel.schedules import deallocate_output_tensor
deallocate_output_tensor(output := x * 2, True)
assert output.numel() == 1
"""
    backward = "deallocate_output_tensor(loss, True); MegatronOptimizer().scale_loss(loss).backward()"
    script = SETUP + imports + LOOP.replace("loss.backward()", backward)
    assert result(run(tmp_path, script))["losses"] == printed_losses(tmp_path)


def test_the_digest_covers_an_optimizer_that_is_shown_one_group_at_a_time(tmp_path):
    loop = """
optimizer = torch.optim.SGD([{"params": [weight]} for weight in model.parameters()], lr=0.1)
groups = optimizer.param_groups
while True:
    optimizer.zero_grad()
    model(x).square().mean().backward()
    for group in groups:
        optimizer.param_groups = [group]
        optimizer.step()
    optimizer.param_groups = groups
"""
    whole, in_groups = (result(run(tmp_path, SETUP + each)) for each in (LOOP, loop))
    assert (in_groups["weights"], in_groups["buffers"]) == (whole["weights"], None)


def test_every_gpu_that_a_process_uses_counts_even_if_its_weights_are_on_the_host(monkeypatch):
    import torch

    from samestep.probe import process

    offloaded = [torch.ones(1), torch.ones(1, device="meta")]
    assert process.working_device(offloaded).type == "cpu"
    peaks = SimpleNamespace(is_initialized=lambda: True, device_count=lambda: 3)
    peaks.max_memory_allocated = [0, 100, 300].__getitem__
    monkeypatch.setattr(torch, "cuda", peaks)
    assert (device := process.working_device(offloaded)) == torch.device("cuda", 1)
    assert process.peak_memory(device)["cuda_bytes"] == 300


@pytest.mark.parametrize(("device", "seen"), [("cuda", "4,5"), ("cpu", "")])
def test_each_node_of_an_exclusive_job_sees_only_the_gpus_that_it_asked_for(device, seen):
    argv = ["printenv", "CUDA_VISIBLE_DEVICES"]
    job = Job(argv, 1, device=device, topology=Topology(2, 2), gpus=2, on_cluster=True)
    after_srun = (command := nodes.command(job, Path()))[command.index("sh") :]
    on_node = ["env", "CUDA_VISIBLE_DEVICES=4,5,6,7", *after_srun[:4], *argv]  # Without the node's guard.
    assert subprocess.run(on_node, capture_output=True, text=True).stdout == seen + "\n"


def test_rocm_keeps_its_tuning_database_between_starts(tmp_path):
    script = """
        import os, sqlite3
        os.makedirs(folder := os.environ["MIOPEN_USER_DB_PATH"], exist_ok=True)
        sqlite3.connect(f"{folder}/db").execute("create table t(x)")
    """
    env = {"MIOPEN_USER_DB_PATH": str(tmp_path / "miopen")}
    first, second = (run(tmp_path, script, step="process", env=env) for _ in range(2))
    assert (first["status"], "table t already exists" in second["cause"]) == ("completed", True)
    assert not (tmp_path / "miopen").exists()


def test_tf32_is_read_from_a_frozen_model_beside_the_trained_one(tmp_path):
    backbone = "backbone = Conv1d(8, 8, 1).requires_grad_(False)\n"
    used = "model.register_forward_pre_hook(lambda *_: backbone(x))\n"
    assert bits(tmp_path, SETUP + LIKE_CUDNN + backbone + used + LOOP) == (10, 10)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("model.place = Parameter(torch.ones(1, 4, 4))", 23),
        ("model.filters = Parameter(torch.ones(8, 8, 1))", 10),
        *slow([("model = torch.jit.script(Conv1d(8, 8, 1))", 10), (FSDP2, 7)]),
    ],
)
def test_the_precision_of_a_model_that_only_infers(tmp_path, how, expected):
    asks = "from _samestep_probe.precision import model_bits\n"
    check = f"{how}\n{asks}assert (found := model_bits(model)) == {expected}, found\n"
    check += "model = torch.nn.Linear(4, 4)\n"
    assert result(run(tmp_path, SETUP + LIKE_CUDNN + check + LOOP))["stopped"]


def test_kernels_are_measured_without_the_scripts_autocast():
    source = """
import torch
from samestep.probe.precision import kernel_bits
with torch.autocast("cpu", torch.bfloat16):
    assert kernel_bits(torch.device("cpu"), set()) == 23
"""
    subprocess.run([sys.executable, "-c", source], check=True)
