"""Reports do not leave a job. Its downloads and kernels are kept, and nothing else that it caches."""

import functools
import hashlib
import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading

import pytest
from jobs import run
from protected import write

from samestep.common.processes import identity
from samestep.run import sharing


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return home


@pytest.fixture
def site(tmp_path):
    """Serves a folder. /latest leads to /set.bin, by another address each time."""
    write(folder := tmp_path / "site", {"set.bin": "a data set " * 9999})

    class Files(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path.partition("?")[0])
            if self.path != "/latest":
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", f"/set.bin?signed={len(server.asked)}")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=folder)) as server:
        server.asked, server.url, server.folder = [], f"http://127.0.0.1:{server.server_port}", folder
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


FETCHES = {
    "urllib": "import urllib.request; urllib.request.urlretrieve(url, file)",
    "requests": "import requests; open(file, 'wb').writelines(requests.get(url, stream=True))",
    "urllib, and deleted": "import urllib.request as r; r.urlretrieve(url, t := file + '.t'); "
    "open(file, 'w').write(open(t).read().upper()); os.remove(t)",
    "curl, and deleted": "os.system(f't=$(mktemp); curl -sLo $t {url}; tr a A < $t > {file}; rm $t')",
    "curl": "assert not os.system(f'curl -fsSL -o {file} {url}')",
    "wget": "assert not os.system(f'wget -q -O {file} {url}')",
}


def downloading(site, fetch, folder):
    """A script that prepares its data right after the download, and would crash on finding only half."""
    return f"""
        import os
        url, file = "{site.url}/latest", os.path.expanduser("{folder}/set.bin")
        if not os.path.exists(file):
            os.makedirs(os.path.dirname(file), exist_ok=True)
            {fetch}
            open(file + ".prepared", "w").write(str(len(open(file).read())))
        print(open(file + ".prepared").read())
    """


@pytest.mark.parametrize("client", FETCHES)
@pytest.mark.parametrize(("folder", "downloads"), [("~/.cache/sets", 1), ("data", 2)])
def test_a_download_is_made_once(tmp_path, home, site, monkeypatch, client, folder, downloads):
    if client.startswith(("curl", "wget")) and not shutil.which(client[:4]):
        pytest.skip(f"needs {client[:4]}")
    downloads = 2 if client == "curl, and deleted" else downloads  # It saves it as a temporary file.
    script = downloading(site, FETCHES[client], folder)
    assert [run(tmp_path, script, step="process")["log_tail"] for _ in range(3)] == [["109989"]] * 3
    assert site.asked == ["/latest", "/set.bin"]
    assert not any(path.exists() for path in (home / ".cache/sets", tmp_path / "data"))

    # Another call of samestep fetches anew what the script does not keep in a cache.
    monkeypatch.setenv(sharing.OWNER_VARIABLE, identity(os.getppid()))
    assert run(tmp_path, script, step="process")["log_tail"] == ["109989"]
    assert site.asked == ["/latest", "/set.bin"] * downloads


def test_what_is_not_saved_as_a_file_is_asked_for_each_time(tmp_path, home, site):
    script = f"import urllib.request; print(urllib.request.urlopen('{site.url}/set.bin').read(999999)[:6])"
    assert run(tmp_path, script, step="process")["log_tail"] == ["b'a data'"]
    (site.folder / "set.bin").write_text("newer")
    assert run(tmp_path, script, step="process")["log_tail"] == ["b'newer'"]


def test_a_script_that_has_the_real_file_and_asks_again_gets_the_latest(tmp_path, home, site):
    (home / ".cache").mkdir()
    fetch = f"urllib.request.urlretrieve('{site.url}/set.bin', '{home}/.cache/set.bin')"
    script = f"import urllib.request; print(open({fetch}[0]).read(6))"
    assert run(tmp_path, script, step="process")["log_tail"] == ["a data"]
    subprocess.run([sys.executable, "train.py"], cwd=tmp_path, check=True)
    (site.folder / "set.bin").write_text("newer")
    assert run(tmp_path, script, step="process")["log_tail"] == ["newer"]


def test_what_a_job_serves_to_itself_is_not_taken_for_a_download(tmp_path, home):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = unused.getsockname()
    script = f"""
        import http.server, os, threading, urllib.request
        open("weights", "w").write(os.environ["SIDE"])
        server = http.server.HTTPServer({address}, http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(open(urllib.request.urlretrieve("http://127.0.0.1:{address[1]}/weights", "copy")[0]).read())
    """
    for side in ("old", "new"):
        assert run(tmp_path, script, step="process", env={"SIDE": side})["log_tail"][-1] == side


def test_torch_hubs_weights_reach_the_users_cache_and_nothing_else_does(tmp_path, home, site):
    script = f"""
        import os, torch
        os.makedirs(folder := torch.hub.get_dir() + "/checkpoints")
        torch.hub.download_url_to_file("{site.url}/set.bin", folder + "/set.bin")
        torch.save(1, folder + "/made-up.pt")
    """
    assert run(tmp_path, script, step="process")["status"] == "completed"
    [kept] = (home / ".cache/torch/hub/checkpoints").iterdir()
    assert (kept.name, kept.read_bytes()) == ("set.bin", (site.folder / "set.bin").read_bytes())


def test_only_whole_downloads_are_added_to_hugging_faces_cache(tmp_path, home):
    hub, commit = home / "hf/hub", "d" * 40
    config, edited = (hashlib.sha1(b"blob 2\0%s\n" % text).hexdigest() for text in (b"c", b"e"))
    large, partial = (hashlib.sha256(text).hexdigest() for text in (b"l\n", b"p\n"))
    write(hub / "models--a--b", {"refs/main": "real"})
    code = f"""
        fetch() {{
            echo $1 > blobs/$2.incomplete; mv blobs/$2.incomplete blobs/$2
            ln -s ../../blobs/$2 snapshots/{commit}/$3
        }}
        cd {hub}/models--a--b; mkdir -p ../blobs/cc blobs snapshots/{commit}
        fetch c {config} config.json; fetch e {edited} edited.json; fetch l {large} weights
        mv blobs/{large} ../blobs/cc/shared; ln -s ../../blobs/cc/shared blobs/{large}
        echo p > blobs/{partial}.incomplete
        printf {commit} | tee refs/main refs/v1 > /dev/null
        echo made up | tee snapshots/{commit}/tuned.pt snapshots/{commit}/edited.json
    """
    assert run(tmp_path, argv=["sh", "-ec", code], step="process")["status"] == "completed"
    kept = {"main": "real", "v1": commit, config: "c\n", "config.json": "c\n", large: "l\n", "weights": "l\n"}
    assert {path.name: path.read_text() for path in hub.rglob("*") if not path.is_dir()} == kept

    run(tmp_path, argv=["cp", "-a", str(hub), "staged"], step="process")
    assert not (tmp_path / "staged").exists()


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("wget")), reason="needs curl and wget")
@pytest.mark.parametrize(
    "call",
    [
        "echo $SIDE > made; curl -so copy file://$PWD/made; cat copy",
        "echo {url}/$SIDE > list; wget -qi list -O copy; cat copy",
        "test $(curl -so copy -w %{{http_code}} {url}/set.bin) = 200 && echo $SIDE",
        "curl -sc jar {url}/$SIDE",
    ],
)
def test_a_call_that_is_more_than_a_download_is_really_made(tmp_path, home, site, call):
    for side in ("old", "new"):
        write(site.folder, {side: side})
        argv = ["sh", "-c", call.format(url=site.url)]
        assert run(tmp_path, argv=argv, step="process", env={"SIDE": side})["log_tail"] == [side]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ninja"), reason="needs ninja")
def test_each_side_gets_the_extension_of_its_own_code_and_builds_it_once(tmp_path, home):
    source = '#include "factor.h"\n#include <cstdio>\nint _ = puts(FACTOR) + fflush(stdout);\n'
    write(tmp_path, {"k.cpp": source, "factor.h": '#define FACTOR "old"', "new.h": '#define FACTOR "new"'})
    load = "import torch.utils.cpp_extension as e; e.load('k', 'k.cpp', is_python_module=False, verbose=True)"
    printed = [
        run(tmp_path, load, argv=["sh", "-c", f"{prelude} python train.py"], step="process")["log_tail"]
        for prelude in ("cp new.h factor.h;", "", "")
    ]
    assert [each[-1] for each in printed] == ["new", "old", "old"]
    assert ["ninja: no work to do." in each for each in printed] == [False, False, True]


@pytest.mark.slow
def test_a_model_from_the_hub_is_downloaded_once(tmp_path, home):
    pytest.importorskip("transformers")
    script = (
        "import transformers; print(transformers.AutoModel.from_pretrained('distilbert/distilgpt2').dtype)"
    )
    for env in ({}, {"HF_HUB_OFFLINE": "1"}):
        assert run(tmp_path, script, step="process", env=env)["log_tail"][-1] == "torch.float32"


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


@pytest.mark.parametrize("chosen_by", ["environment", "script"])
def test_kernels_are_kept_apart_from_the_users_and_from_those_of_altered_runs(tmp_path, home, chosen_by):
    script = """
        import os, torch
        from torch._inductor.codecache import FxGraphHashDetails, cache_dir
        details = FxGraphHashDetails(torch.fx.symbolic_trace(torch.nn.Identity()), [], {}, [])
        print(os.listdir(cache_dir()), details.cache_key_tag)
        open(os.path.join(cache_dir(), "kernel"), "w")
    """
    if chosen_by == "script":
        script = f"\n        import os; os.environ['TORCHINDUCTOR_CACHE_DIR'] = 'cache'{script}"
    env = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")} if chosen_by == "environment" else {}
    printed = [
        run(tmp_path, script, env=env, dropout=each, share_import=True)["log_tail"][-1]
        for each in (True, False, True)
    ]
    assert printed == ["[]", "[] samestep-no-dropout", "['kernel']"]
    assert not (tmp_path / "cache").exists()


@pytest.mark.slow
def test_a_compiled_model_is_built_once(tmp_path, home):
    write(tmp_path, {"c++": f'#!/bin/sh\necho "$@" >> {tmp_path}/calls/all\nexec g++ "$@"\n'})
    (tmp_path / "c++").chmod(0o755)
    script, built = "import torch; torch.compile(torch.sin)(torch.ones(99))", []
    for _ in range(2):
        launched = run(
            tmp_path, script, step="process", env={"CXX": str(tmp_path / "c++")}, writable=["calls"]
        )
        assert launched["status"] == "completed", launched["log_tail"]
        calls = (tmp_path / "calls/all").read_text().splitlines()
        built.append(sum(" -o " in call and " -E " not in call for call in calls))
    assert 0 < built[0] == built[1]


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
