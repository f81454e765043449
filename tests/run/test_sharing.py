"""Jobs that start as forks of one import of torch."""

import shutil

from jobs import LOOP, SETUP, TRAIN, processes_in, result, run
from pairs import one_pair

from samestep.run import environment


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
