import json
import os
import time

import gpu_check
import gpu_parts
import pytest
import yaml
from gpu_parts import ROOT, SUITES, Finding, Setting

from samestep.config.load import every_case

NO_GPU = {"torch": "2.11.0", "gpus": []}


@pytest.fixture
def setting(tmp_path):
    (tmp_path / "scratch").mkdir()
    return Setting("cpu", 300, tmp_path / "scratch", tmp_path / "kept")


@pytest.fixture
def check(tmp_path, monkeypatch):
    """The command, with parts that end at once."""
    outcomes = {"good": "pass", "unsure": "inconclusive", "bad": "fail"}
    parts = {name: lambda _, each=each: Finding(each, "why", "output") for name, each in outcomes.items()}
    monkeypatch.setattr(gpu_check, "PARTS", parts)
    monkeypatch.setattr(gpu_check, "machine", lambda: NO_GPU)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return lambda *words: gpu_check.main([*words, "--results", str(tmp_path / "results.json")])


def test_the_parts_cover_the_default_config_and_every_gpu_preset():
    default = [
        suite for part in SUITES.values() if part["config"] == "config.yaml" for suite in part["suites"]
    ]
    assert sorted(default) == sorted(yaml.safe_load((ROOT / "config.yaml").read_text())["suites"])
    presets = {ROOT / part["config"] for part in SUITES.values()} - {ROOT / "config.yaml"}
    assert presets == set(ROOT.glob("workflow/presets/*gpu*"))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", SUITES)
def test_every_resized_config_is_valid(tmp_path, name, device):
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(gpu_parts.resized(name, device)))
    cases = every_case(ROOT, file)
    assert {case.suite for case in cases} == set(SUITES[name]["suites"])


def test_only_a_rehearsal_makes_the_model_small():
    on_gpu, on_cpu = (gpu_parts.resized("serving", each)["suites"]["serving-gpu"] for each in ("cuda", "cpu"))
    preset = yaml.safe_load((ROOT / SUITES["serving"]["config"]).read_text())["suites"]["serving-gpu"]
    assert on_gpu["command"] == preset["command"]
    assert on_cpu["command"].startswith(f"{preset['command']} --model convnet")


@pytest.mark.parametrize(
    ("body", "outcome"), [("pass", "pass"), ("pytest.skip()", "inconclusive"), ("assert 0", "fail")]
)
def test_a_skipped_test_is_no_pass(tmp_path, setting, body, outcome):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_other.py").write_text("import something_that_is_missing")
    marked = "import pytest\npytestmark = pytest.mark" + ".gpu\n"
    (tmp_path / "tests/test_it.py").write_text(f"{marked}def test_one(): pass\ndef test_two(): {body}")
    assert gpu_parts.gpu_tests(setting, tmp_path).outcome == outcome


def test_at_the_time_limit_the_children_end_and_the_output_is_kept(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    script = "import os, time; held = open('pipe', 'w'); os.fork() and print('began'); time.sleep(30)"
    began = time.monotonic()
    assert gpu_parts.call(["-c", script], tmp_path, 1, tmp_path / "log") == (None, "began\n")
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""  # Once nobody holds the other end.
    os.close(reader)
    assert time.monotonic() - began < 30


def test_parts_that_are_run_one_by_one_leave_one_file(check, tmp_path, capsys, monkeypatch):
    assert check("--rehearse", "bad") == 1
    monkeypatch.setattr(gpu_check, "code_digest", lambda: "edited")
    assert check("--rehearse", "good") == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert {name: each["outcome"] for name, each in results.items()} == {"bad": "fail", "good": "pass"}
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[-5:-2]] == [
        "good pass why (rehearsed on CPU)",
        "unsure not run",
        "bad fail why (rehearsed on CPU, other code)",
    ]


@pytest.mark.parametrize(
    ("words", "content", "message"),
    [
        (["good"], "{}", "torch finds no GPU"),
        (["--rehearse", "god"], "{}", "there is no part 'god'"),
        (["--rehearse"], '{"cases": []}', "results.json cannot be added to"),
        (["--rehearse"], "notes", "results.json cannot be added to"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(check, tmp_path, capsys, words, content, message):
    (tmp_path / "results.json").write_text(content)
    with pytest.raises(SystemExit, match="2"):
        check(*words)
    assert message in capsys.readouterr().err
    assert (tmp_path / "results.json").read_text() == content


@pytest.mark.slow
def test_a_preset_is_rehearsed(setting):
    found = gpu_parts.PARTS["batch-sweep"](setting)
    assert (found.outcome, found.summary) == ("measured", "measured: 2"), found.output
    assert "batch-sweep-gpu" in found.report
