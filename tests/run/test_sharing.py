"""Jobs that start as forks of one import of torch."""

import shutil

import pytest
from jobs import LOOP, SETUP, TRAIN, processes_in, result, run
from pairs import one_pair

from samestep.run import environment, preamble, sharing
from samestep.run.job import Job


def test_a_fork_trains_as_a_fresh_process_does(tmp_path):
    script = "import sys; print('shared', 'torch' in sys.modules, sys.argv, __name__, __file__)\n" + TRAIN
    fresh, shared = (
        run(tmp_path, script, argv=["python", "train.py", "x"], share_import=on) for on in (False, True)
    )
    assert [result(shared)[key] for key in ("losses", "weights")] == [
        result(fresh)[key] for key in ("losses", "weights")
    ]
    assert shared["log_tail"][0] == fresh["log_tail"][0].replace("False", "True")
    assert [each for each in shared["dependencies"] if each[1] == "train.py"]
    assert not processes_in(tmp_path)


def test_an_unseeded_script_does_not_seem_seeded(tmp_path):
    script = "import numpy, random\nprint(numpy.random.rand(), random.random())\n"
    script += SETUP.replace("torch.manual_seed(0)", "") + LOOP
    first, second = (run(tmp_path, script, share_import=True, remedies=False) for _ in range(2))
    assert result(first)["losses"] != result(second)["losses"]
    assert not set(first["log_tail"][0].split()) & set(second["log_tail"][0].split())


def test_settings_that_act_on_the_import_are_kept_apart(tmp_path):
    threads = [
        run(tmp_path, TRAIN, share_import=True, threads=n)["fingerprint"]["threads"] for n in (1, 2, 1)
    ]
    assert threads == [1, 2, 1]


def test_a_crash_and_a_hang_end_as_usual(tmp_path):
    assert run(tmp_path, "raise KeyError(7)", share_import=True)["cause"] == "exit code 1: KeyError: 7"
    hang = "import os, time\nif not os.fork(): os.setsid()\ntime.sleep(600)"
    assert run(tmp_path, hang, share_import=True, timeout=1)["status"] == "timeout"
    assert not processes_in(tmp_path)


def test_a_module_that_shadows_an_imported_one_gets_a_fresh_start(tmp_path):
    (tmp_path / "torchvision.py").write_text("print('my own')")
    assert run(tmp_path, "import torchvision", share_import=True)["log_tail"] == ["my own"]


def test_a_variable_that_some_library_may_read_gets_a_fresh_start(tmp_path):
    script = "import sys; print('torch' in sys.modules)"
    assert run(tmp_path, script, share_import=True, env={"ANY": "1"})["log_tail"] == ["False"]


def test_a_command_that_is_timed_whole_pays_for_its_own_import(tmp_path):
    (tmp_path / "t.py").write_text("import sys; print('torch' in sys.modules)")
    one_pair(tmp_path, "", "", ["python", "t.py"], step="process", share_import=True)
    assert (tmp_path / "new.log").read_text() == "False\n"


def test_a_launcher_from_another_copy_of_samestep_gets_a_fresh_start(tmp_path, monkeypatch):
    shutil.copytree(environment.BOOT_FOLDER.parent, tmp_path / "other" / "probe")
    monkeypatch.setattr(environment, "BOOT_FOLDER", tmp_path / "other" / "probe" / "boot")
    script = "import sys; print('torch' in sys.modules)"
    assert run(tmp_path, script, share_import=True)["log_tail"] == ["False"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a library that notes which process imported it."""
    (packages := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(packages)
    monkeypatch.setenv("PYTHONPATH", str(packages))
    monkeypatch.setattr(sharing, "_needing_own_import", set())
    (tmp_path / "project").mkdir()
    return lambda name, code="": (packages / f"{name}.py").write_text(f"import os\nPID = os.getpid()\n{code}")


def said(tmp_path, script, **settings):
    return run(tmp_path / "project", script, share_import=True, **settings)["log_tail"]


def test_libraries_are_shared_as_far_as_that_is_safe(tmp_path, install):
    install("plain", "from torch.nn.functional import dropout\nMODE = os.getenv('MODE')\nHERE = os.getcwd()")
    install(
        "threaded",
        "import threading, time\nthreading.Thread(target=time.sleep, args=[9], daemon=True).start()",
    )
    install("writing", "open('junk', 'w').close()")
    install("drawing", "import random\nrandom.random()")
    shared = "print([each.PID != os.getpid() for each in (plain, other)])"
    for other in ("threaded", "writing", "drawing"):
        assert said(tmp_path, f"import os, plain, {other} as other\n{shared}") == ["[True, False]"], other
    assert not (tmp_path / "project/junk").exists()
    script = "import os, torch, plain\nprint(plain.PID != os.getpid(), plain.MODE, plain.HERE == os.getcwd())"
    assert said(tmp_path, f"import os\nos.environ['MODE'] = 'a'\n{script}") == ["True a True"]
    # The library has the dropout that the probe has turned off.
    assert (
        said(tmp_path, f"{script}\nprint(plain.dropout(torch.ones(99)).sum())", dropout=False)[1]
        == "tensor(99.)"
    )
    (tmp_path / "project/mine.py").write_text("import os\n_ = os.environ.update(MODE='b')")
    assert said(tmp_path, f"import mine\n{script}") == ["False b True"]
    late = f"{script}\nos.environ['TORCHDYNAMO_VERBOSE'] = '1'\nprint('set')"
    assert said(tmp_path, late) == ["False None True", "set"]


def test_ranks_are_forks_too_unless_a_library_has_read_their_rank(tmp_path, install):
    install("plain")
    install("ranked", "RANK = os.getenv('RANK')")
    argv = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "train.py"]
    says = "os.write(1, f\"rank {own.PID != os.getpid()} {getattr(own, 'RANK', '')}\\n\".encode())"
    for name, expected in (("plain", ["True", "True"]), ("ranked", ["False 0", "False 1"])):
        lines = said(tmp_path, f"import os, {name} as own\n{says}", argv=argv)
        assert sorted(line[5:].strip() for line in lines if line.startswith("rank ")) == expected
    failed = run(tmp_path / "project", "import plain\nraise KeyError(7)", argv=argv, share_import=True)
    assert (failed["status"], "KeyError: 7" in failed["cause"]) == ("crashed", True)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (
            "import os, yaml\nX = logging.getLogger()\ndef g(): pass\nfrom torch import nn as n",
            ["import yaml", "from torch import nn"],
        ),
        ("import yaml, sys\nsys.path.insert(0, 'other')\nimport torch", ["import yaml"]),
        ("from own.model import Net\nimport torch", ["import numpy", "import yaml", "import torch"]),
        ("import yaml\nimport own.acts\nimport torch", ["import yaml", "import numpy"]),
        ("import yaml\nimport no_such_thing\nimport torch", ["import yaml"]),
        ("import yaml (", []),
    ],
)
def test_the_preamble_ends_where_the_script_begins_to_act(tmp_path, script, expected):
    files = {"train.py": script, "own/__init__.py": "import numpy", "own/acts.py": "print(1)"}
    files |= {
        "own/model.py": "from . import parts\nif __name__ == '__main__': run()",
        "own/parts.py": "import yaml",
    }
    (tmp_path / "own").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for argv in (
        ["python", "-u", "train.py"],
        ["python", "-m", "train"],
        ["torchrun", "--nnodes", "1", "train.py"],
    ):
        assert preamble.of_job(Job(argv, 1), tmp_path) == expected


def test_a_shared_library_finds_what_the_job_has_on_its_path(tmp_path, install):
    install("asking", "import importlib.util\nFOUND = bool(importlib.util.find_spec('faster_kernels'))")
    (tmp_path / "more").mkdir()
    (tmp_path / "more/faster_kernels.py").touch()
    paths = [str(tmp_path / "site-packages"), f"{tmp_path}/site-packages:../more"]
    script = "import os, asking\nprint(asking.PID != os.getpid(), asking.FOUND)"
    assert [said(tmp_path, script, env={"PYTHONPATH": each}) for each in paths] == [
        ["True False"],
        ["True True"],
    ]
