import http.server
import subprocess
import sys
import threading

import pytest
from jobs import TRAIN, result, run
from samestep.probe.protection import landlock

from samestep.run.job import OpenLoop


def contents(folder):
    files = (path for path in folder.rglob("*") if "logs" not in path.parts and path.name != "train.py")
    return {path: path.is_file() and path.read_bytes() for path in files}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "out/old").mkdir(parents=True)
    for name in ("out/best.pt", "out/old/model.pt", "notes.txt"):
        (tmp_path / name).write_text("precious")
    (tmp_path / "last.pt").symlink_to("out/best.pt")
    return tmp_path


def test_an_open_loop_run_leaves_no_checkpoint(project):
    before = contents(project)
    saving = """
    for name in ("out/best.pt", "last.pt", "new.pt"):
        torch.save(model.state_dict(), name)
        assert torch.equal(torch.load(name)["bias"], model.bias)
    torch.jit.script(model).save("out/best.pt")
"""
    assert result(run(project, TRAIN + saving, open_loop=OpenLoop()))["trace"]
    assert contents(project) == before


def test_the_script_sees_its_own_writes_and_the_user_does_not(project):
    before = contents(project)
    script = """
        import os, pathlib, shutil, tempfile
        from pathlib import Path
        with open("notes.txt", "a") as file:
            file.write(" more")
        assert Path("notes.txt").read_text() == "precious more"
        Path("out/a/b").mkdir(parents=True)
        os.makedirs("out/old", exist_ok=True)
        Path("out/a/b/c").write_text("c")
        os.rename("out/a", "out/z")
        assert sorted(os.listdir("out")) == ["best.pt", "old", "z"]
        assert Path("out/z/b/c").read_text() == "c"
        with tempfile.NamedTemporaryFile("w", dir="out", delete=False) as file:
            file.write("new")
        os.replace(file.name, "out/best.pt")
        assert os.path.getsize("out/best.pt") == 3
        shutil.copy2("out/old/model.pt", "copy.pt")
        shutil.copytree("out/old", "out/backup")
        shutil.move("out/old/model.pt", "moved.pt")
        assert Path("copy.pt").read_text() == Path("moved.pt").read_text() == "precious"
        os.remove("last.pt")
        os.symlink(os.path.abspath("notes.txt"), "last.pt")
        Path("last.pt").write_text("through a link")
        os.rename("out/old", "out/older")
        Path("notes.txt").unlink()
        assert sorted(path.name for path in Path("out").glob("*")) == ["backup", "best.pt", "older", "z"]
        shutil.rmtree("out")
        os.makedirs("out")
        assert os.listdir("out") == [] and not os.path.exists("notes.txt")
        try:
            open("absent/file", "w")
        except FileNotFoundError:
            print("done")
    """
    assert run(project, script)["log_tail"] == ["done"]
    assert contents(project) == before


@pytest.mark.skipif(landlock.version() < 3, reason="the kernel has no recent Landlock")
def test_a_child_programs_writes_are_refused(project):
    before = contents(project)
    tail = run(project, "import os; os.system('echo x > notes.txt; rm -r out')")["log_tail"]
    assert "Permission denied" in tail[0]
    assert contents(project) == before


def test_a_writable_path_is_really_written(project):
    run(project, "import os; open('cache/a', 'w'); os.system('touch cache/b')", writable=["cache"])
    assert sorted(path.name for path in (project / "cache").iterdir()) == ["a", "b"]


def test_downloads_go_through_and_reports_do_not(tmp_path):
    received = []

    class Tracker(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(self.command)
            self.send_response(200)
            self.end_headers()

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Tracker) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        script = f"""
            import os, requests, socket, urllib.request
            url = "http://127.0.0.1:{server.server_port}/"
            urllib.request.urlopen(url)
            print(urllib.request.urlopen(url, b"loss=1").status, requests.post(url, json=[1]).status_code)
            print(os.environ["WANDB_MODE"])
            socket.create_connection({server.server_address}).sendall(b"POST / HTTP/1.0\\r\\n\\r\\n")
        """
        launched = run(tmp_path, script, env={"WANDB_MODE": "online", "no_proxy": "*"})
        server.shutdown()
    assert launched["log_tail"][:2] == ["200 200", "disabled"]
    assert "does not let a protected run upload" in launched["cause"]
    assert received == ["GET"]


@pytest.mark.parametrize("chosen_by", ["environment", pytest.param("script", marks=pytest.mark.slow)])
def test_a_run_without_dropout_shares_no_compiled_code_with_the_user(tmp_path, chosen_by):
    cache = str(tmp_path / "cache")
    script = f"""
        import os
        if {chosen_by == "script"}:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = {cache!r}
        import torch
        from torch._inductor.codecache import FxGraphHashDetails
        details = FxGraphHashDetails(torch.fx.symbolic_trace(torch.nn.Identity()), [], {{}}, [])
        print(os.environ["TORCHINDUCTOR_CACHE_DIR"], details.cache_key_tag)
    """
    env = {"TORCHINDUCTOR_CACHE_DIR": cache}
    plain, altered = (run(tmp_path, script, env=env, dropout=each)["log_tail"][-1] for each in (True, False))
    # A quoted log names the project's folder ".".
    assert (plain.split(), altered.split()[1]) == (["./cache"], "samestep-no-dropout")
    assert altered.startswith("./cache") == (chosen_by == "script")


@pytest.mark.slow
def test_plain_torch_still_drops_values_after_a_run_without_dropout(tmp_path):
    script = f"""
        import os
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = {str(tmp_path / "cache")!r}
        import torch
        print(int((torch.compile(torch.nn.Dropout(0.5))(torch.ones(1000)) == 0).sum()))
    """
    assert run(tmp_path, script, dropout=False, writable=["cache"])["log_tail"][-1] == "0"
    assert 400 < int(subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path)) < 600
