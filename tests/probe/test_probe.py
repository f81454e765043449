"""The probe, on real unmodified scripts."""

import math
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from jobs import LOOP, SETUP, TORCHRUN, TRAIN, printed_losses, processes_in, result, run


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return folder, run(folder, TRAIN + "open('finished', 'w')")


def test_it_records_the_losses_that_the_script_computes_without_it(plain):
    folder, launched = plain
    assert not (folder / "finished").exists()
    alone = subprocess.run([sys.executable, "train.py"], cwd=folder, capture_output=True, text=True)
    expected = [float.fromhex(word) for word in alone.stdout.split()[1:6:2]]
    assert result(launched)["losses"] == printed_losses(folder) == expected


def test_it_records_times_memory_and_digests(plain):
    recorded = result(plain[1])
    assert len(recorded["seconds"]) == 3
    span = recorded["last_step_at"] - recorded["first_step_at"]
    assert 0 < min(recorded["seconds"]) < sum(recorded["seconds"]) <= span
    assert recorded["memory"]["resident_bytes"] > 50 << 20
    assert recorded["weights"] != recorded["initial_weights"]
    assert plain[1]["fingerprint"]["threads"] == 1


def test_under_python_m_in_a_shell_script_that_resets_pythonpath(plain, tmp_path):
    (tmp_path / "go.sh").write_text("export PYTHONPATH=.\npython -m train | tee copy\ntouch went-on\n")
    assert result(run(tmp_path, TRAIN, ["sh", "go.sh"]))["weights"] == result(plain[1])["weights"]
    assert not (tmp_path / "went-on").exists()


def test_in_a_virtualenv_without_samestep_and_with_its_own_sitecustomize(plain, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    [packages] = (tmp_path / "other").glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "samestep" not in entry.name and entry.name != "sitecustomize.py":
            (packages / entry.name).symlink_to(entry)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import builtins\nbuiltins.CUSTOMIZED = True\n")
    checks = "import importlib.util\nassert CUSTOMIZED and not importlib.util.find_spec('samestep')\n"
    launched = run(tmp_path, checks + TRAIN, python="other/bin/python", env={"PYTHONPATH": "site"})
    assert result(launched)["weights"] == result(plain[1])["weights"]


def test_under_torchrun_each_rank_is_recorded(tmp_path):
    ddp = """
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(model)
x += torch.distributed.get_rank()
"""
    launched = run(tmp_path, SETUP + ddp + LOOP, [*TORCHRUN, "train.py"])
    assert launched["status"] == "completed", launched["log_tail"]
    first, second = (trainer["result"] for trainer in launched["trainers"])
    assert (first["rank"], second["rank"]) == (0, 1)
    assert first["losses"] != second["losses"]
    assert first["weights"] == second["weights"]
    assert not processes_in(tmp_path)


def test_accumulation_two_optimizers_and_reentrant_checkpoints_make_one_step(tmp_path):
    loop = """
from torch.utils.checkpoint import checkpoint
optimizers = [torch.optim.SGD([weight], lr=0.1) for weight in model.parameters()]
while True:
    total = 0
    for part in x.requires_grad_().chunk(2):
        loss = checkpoint(lambda part: model(part).square().mean(), part, use_reentrant=True)
        loss.backward()
        total += loss.item()
    print("loss", total.hex())
    for optimizer in optimizers:
        optimizer.step()
"""
    assert result(run(tmp_path, SETUP + loop))["losses"] == printed_losses(tmp_path)
    assert len(printed_losses(tmp_path)) == 3


def test_a_scaled_loss_is_recorded_unscaled_and_a_skipped_step_counts(tmp_path):
    loop = """
optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
for step in range(9):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    print("loss", loss.item().hex())
    scaler.scale(loss).backward()
    model.bias.grad *= float("inf") if step == 0 else 1
    scaler.step(optimizer)
    scaler.update()
"""
    losses = result(run(tmp_path, SETUP + loop))["losses"]
    assert losses == printed_losses(tmp_path)
    assert losses[0] == losses[1] != losses[2]


def test_a_compiled_step_is_recorded(plain, tmp_path):
    loop = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
@torch.compile(backend="eager")
def step():
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
while True:
    step()
"""
    assert result(run(tmp_path, SETUP + loop))["losses"] == pytest.approx(result(plain[1])["losses"])


def test_a_script_that_ends_early_leaves_what_it_did(tmp_path):
    recorded = result(run(tmp_path, TRAIN.replace("range(100)", "range(2)").replace("0.1", "1e38"), steps=5))
    assert not recorded["stopped"]
    assert [math.isfinite(loss) for loss in recorded["losses"]] == [True, False]


def test_it_notes_the_modules_and_files_that_were_read(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("used.py", "unused.py", "data/lr.txt"):
        (tmp_path / name).write_text("1")
    script = "import os, used\nos.listdir('data')\nopen('data/lr.txt')\nopen('out', 'w')\nopen('out')\n"
    noted = [
        (kind, path) for kind, path, _ in run(tmp_path, script)["dependencies"] if not os.path.isabs(path)
    ]
    assert noted == [("file", "data/lr.txt"), ("file", "train.py"), ("file", "used.py"), ("folder", "data")]


def test_a_checkpoint_that_the_command_names_is_no_dependency_and_a_nan_buffer_is_seen(tmp_path):
    model = "model = torch.nn.Sequential(torch.nn.BatchNorm1d(4, momentum=0.5), model)\n"
    each_step = "    torch.save({}, 'model.pt'); model[0].running_mean.fill_(float('nan') if step else 0)\n"
    launched = run(tmp_path, SETUP + model + LOOP + each_step, ["python", "train.py", "model.pt"])
    assert "model.pt" not in [path for _, path, _ in launched["dependencies"]]
    assert not result(launched)["weights_finite"]


@pytest.mark.parametrize(("demand", "cause"), [("cuda", "trained on cpu"), ("python", "not with /bin/sh")])
def test_training_elsewhere_than_was_demanded_fails(tmp_path, demand, cause):
    launched = run(tmp_path, TRAIN, [sys.executable, "train.py"], python="/bin/sh", demands=[demand])
    assert launched["status"] == "misplaced"
    assert cause in launched["cause"]


def test_digests_see_one_bit_but_not_the_memory_format():
    import torch

    from samestep.probe.tensors import tensor_digest

    weight = torch.randn(2, 3, 4, 4)
    assert tensor_digest(weight) == tensor_digest(weight.contiguous(memory_format=torch.channels_last))
    nudged = weight.clone()
    nudged[1, 2, 3, 3] = torch.nextafter(nudged[1, 2, 3, 3], torch.tensor(9.0))
    assert tensor_digest(weight) != tensor_digest(nudged)
