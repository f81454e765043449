"""Protection changes no verdict. Where it must stop a run, there is none."""

import json
import os
import socket

import pytest
from machines import on_machine
from pairs import one_pair
from protected import METHODS, contents, launch_on, write

from samestep.run import protection

TRAIN = """
import os, sys, torch
torch.manual_seed(0)
{before}
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr={rate})
for step in range(1, 31):
    x = torch.randn(16, 8)
    loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    {after}
"""
MAPPED = "import mmap, os; m = mmap.mmap(os.open('a', 0), 0, prot=1)"


def train(before="", rate="0.01", after=""):
    return TRAIN.format(before=before, rate=rate, after=after)


def samestep(kind, folder, *words, **options):
    """Its JSON's numerics, and what it said. Checks that the user's files stay as they are."""
    before = contents(folder)
    done = on_machine(kind, folder, ["samestep", *words, "--json"], **options)
    assert contents(folder) == before
    assert done.returncode in (0, 1, 3), done.stderr
    return json.loads(done.stdout)["numerics"], done.stderr


def compare(kind, folder, old, new, **options):
    return samestep(kind, folder, "compare", old, new, "--only=numerics", "--share-import", **options)


@pytest.mark.parametrize(
    "kind", ["user", "docker", *(pytest.param(k, marks=pytest.mark.slow) for k in ("root", "ubuntu"))]
)
def test_settings_that_a_child_program_generates_are_the_ones_compared(tmp_path, kind):
    script = train("os.system(f'echo rate = {sys.argv[1]} > settings.py'); import settings", "settings.rate")
    write(tmp_path, {"project/train.py": script, "project/settings.py": "rate = 0.01"})
    numerics, said = compare(kind, tmp_path, "python train.py 0.01", "python train.py 0.1")
    assert (numerics["verdict"], numerics["phase"]) == ("diverged", "optimizer")
    assert said.startswith(f"protection: {METHODS[kind]}. ")


def test_no_side_reads_what_another_run_has_cached(tmp_path):
    caching = """
file = os.path.expanduser("~/.cache/scale.pt")
if not os.path.exists(file):
    torch.save(torch.tensor(float(sys.argv[1])), file)
"""
    write(tmp_path, {"project/train.py": train(caching, "torch.load(file).item()")})
    assert (
        compare("user", tmp_path, "python train.py 0.01", "python train.py 0.02")[0]["verdict"] == "diverged"
    )


def test_sides_that_serve_their_data_at_one_port_get_their_own(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    serving = f"""
import contextlib, http.server, threading, time, urllib.request
open("rate", "w").write(sys.argv[1])
with contextlib.suppress(OSError):
    server = http.server.HTTPServer(("127.0.0.1", {port}), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
rate = float(open(urllib.request.urlretrieve("http://127.0.0.1:{port}/rate", "copy")[0]).read())
time.sleep(0.5)
"""
    write(tmp_path, {"project/train.py": train(serving, "rate")})
    numerics, _ = compare("user", tmp_path, "python train.py 0.01", "python train.py 0.02")
    assert numerics["verdict"] == "diverged"


def test_a_run_resumes_from_its_own_checkpoint_under_redirection(tmp_path):
    before = "saved = torch.load('out/last.pt') if sys.argv[1:] else {'step': 0}"
    script = train(before, after="save(step)").replace("range(1, 31)", "range(start(), 31)")
    functions = """
def save(step):
    if step % 10 == 0:
        torch.save({"step": step, "model": model.state_dict(), "rng": torch.get_rng_state()}, "out/last.pt")
def start():
    if saved["step"]:
        model.load_state_dict(saved["model"])
        torch.set_rng_state(saved["rng"])
    return saved["step"] + 1
"""
    write(tmp_path, {"project/train.py": functions + script, "project/out/last.pt": "a week"})
    words = ["resume", "python train.py", "python train.py --resume", "--share-import"]
    assert samestep("ubuntu", tmp_path, *words)[0]["verdict"] == "identical"


def test_a_refusal_that_both_sides_would_swallow_late_in_the_run_is_no_pass(tmp_path):
    hook = "step == 20 and os.system('cp /bin/true hook && ./hook 2>/dev/null')"
    write(tmp_path, {"project/train.py": train(after=hook)})
    numerics, _ = compare("docker", tmp_path, "python train.py", "python train.py")
    assert (numerics["verdict"], numerics["reason"]) == ("inconclusive", "write_refused")
    assert all(words in numerics["details"][0] for words in ("./hook", "$TMPDIR", "`writable`"))


def test_a_full_disk_late_in_the_run_is_no_verdict(tmp_path):
    saving = "step == 20 and sys.argv[1:] and torch.save(torch.zeros(10**7), 'large.pt')"
    write(tmp_path, {"project/train.py": train(after=saving)})
    numerics, _ = compare("root", tmp_path, "python train.py", "python train.py --save", small_disk="8m")
    assert (numerics["verdict"], numerics["reason"]) == ("inconclusive", "write_refused")
    assert "is full. Make room there, or set TMPDIR" in numerics["details"][0]


@pytest.mark.parametrize("kind", ["root", "docker"])
@pytest.mark.parametrize("write_silently", ["head -c 9M /dev/zero > new; rm new", "echo >> large"])
def test_a_full_disk_is_named_although_the_job_hides_it(tmp_path, kind, write_silently):
    write(tmp_path, {"project/large": "x" * (9 << 20)})
    launched = launch_on(kind, tmp_path, f"({write_silently}) 2>/dev/null; true", small_disk="8m")
    assert (launched["status"], "scratch disk" in launched["cause"]) == ("refused", True)


@pytest.mark.parametrize(
    ("kind", "code", "words"),
    [
        ("user", "mv kept/set.bin .", "it moves ./kept/set.bin to ./set.bin, where it would be lost"),
        (
            "docker",
            "exec 3< a; sh -c 'echo new > a'; cat <&3",
            "it changes ./a while another of its processes",
        ),
        (
            "docker",
            "python -c \"import socket; socket.socket(1).bind('s')\"; true",
            "it uses the socket ./s",
        ),
        ("user", f"python -c \"{MAPPED}; open('a', 'w')\"", "it changes ./a while it has it mapped"),
        ("overlay only", "echo > /etc/new; true", "a write was refused (sh: 1: cannot create /etc/new"),
    ],
)
def test_what_cannot_be_done_stops_the_job_with_the_path_and_the_remedy(tmp_path, kind, code, words):
    write(tmp_path, {"project/kept/set.bin": "a download", "project/a": "old"})
    os.utime(tmp_path / "project/kept/set.bin", (0, 0))
    before = contents(tmp_path)
    launched = launch_on(kind, tmp_path, code, writable=["kept"])
    assert (launched["status"], contents(tmp_path)) == ("refused", before)
    assert launched["cause"].startswith(words)
    assert launched["cause"].endswith("under `writable` (--writable)")


def test_an_old_error_that_a_job_prints_is_no_full_disk(tmp_path):
    assert launch_on("user", tmp_path, "echo No space left on device")["status"] == "completed"


def test_the_cost_of_redirection_is_measured_in_each_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(protection, "_methods", lambda _: ["redirect"])
    script = train(after="[os.stat('train.py') for _ in range(int(sys.argv[1]))]").replace("31", "10**9")
    write(tmp_path, {"train.py": script})
    _, pair = one_pair(tmp_path, "0", "200", program=["python", "train.py"])
    assert 10 * pair.held_seconds(0) < pair.held_seconds(1) < pair.seconds(1) + sum(pair.sides[1].waits or [])


def test_what_cannot_be_protected_starts_only_on_purpose(tmp_path):
    words = ["samestep", "compare", "touch started", "touch started", "--only=numerics"]
    refused = on_machine("nothing", tmp_path, words)
    assert (refused.returncode, (tmp_path / "project/started").exists()) == (2, False)
    assert all(
        each in refused.stderr for each in ("a namespace: ", "Landlock: ", "set SAMESTEP_UNPROTECTED=1")
    )
    assert launch_on("nothing", tmp_path, "touch started")["status"] == "refused"
    assert not (tmp_path / "project/started").exists()

    allowed = on_machine("nothing", tmp_path, words, env={"SAMESTEP_UNPROTECTED": "1"})
    assert (allowed.stderr.startswith("protection: none"), (tmp_path / "project/started").exists()) == (
        True,
        True,
    )


def test_the_permission_to_run_unprotected_turns_no_protection_off(tmp_path):
    launched = launch_on("docker", tmp_path, "touch started", env={"SAMESTEP_UNPROTECTED": "1"})
    assert (launched["status"], (tmp_path / "project/started").exists()) == ("completed", False)


@pytest.mark.slow
@pytest.mark.parametrize("kind", METHODS)
def test_a_script_that_uses_mlflow_and_hdf5_needs_no_flag(tmp_path, kind):
    h5py = pytest.importorskip("h5py")
    pytest.importorskip("mlflow")
    before = """
import h5py, mlflow
mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.set_experiment("rates")
mlflow.log_param("rate", sys.argv[1])
with h5py.File("data.h5", "r+") as file:
    file["rate"][()] = float(mlflow.get_run(mlflow.active_run().info.run_id).data.params["rate"])
with h5py.File("data.h5") as file:
    rate = float(file["rate"][()])
history = h5py.File("history.h5", "w")
"""
    after = "mlflow.log_metric('loss', loss.item(), step); history[str(step)] = model.weight.detach().numpy()"
    write(tmp_path, {"project/train.py": train(before, "rate, foreach=bool(sys.argv[2:])", after)})
    with h5py.File(tmp_path / "project/data.h5", "w") as file:
        file["rate"] = 0.01
    assert on_machine(kind, tmp_path, ["python", "train.py", "0.01"]).returncode == 0  # The user's own run.
    for candidate, verdicts in (("0.01 --foreach", ("identical", "equivalent")), ("0.0101", ("diverged",))):
        sides = ["python train.py 0.01", f"python train.py {candidate}"]
        assert samestep(kind, tmp_path, "compare", *sides, "--only=numerics")[0]["verdict"] in verdicts
