"""The candidate starts beside the reference, and still makes the run that it would have made afterwards."""

import contextlib
import http.server
import math
import os
import re
import socket
import threading

import pytest

from samestep.adhoc.runner import Runner
from samestep.run import trailing
from samestep.run.job import Job

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")

SCRIPT = """
import socket, sys, time, torch
print("began", time.time(), flush=True)
class Slow(torch.nn.Linear):
    def forward(self, x):
        time.sleep(float(sys.argv[1]))
        return super().forward(x)
exec(sys.argv[2])
print("shares", time.time())
torch.manual_seed(0)
model = Slow(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(60):
    optimizer.zero_grad()
    model(torch.randn(4, 2)).square().mean().backward()
    optimizer.step()
    with torch.no_grad():
        [model(torch.ones(4, 2)) for _ in range(12 * (step % 20 == 19))]
print("ended", time.time())
"""


def both(folder, pauses, code="pass", seconds=math.inf, **settings):
    """The traces of the sides, and the times at which each run passed the script's marks."""
    (folder / "train.py").write_text(SCRIPT)
    jobs = {
        name: Job(
            ["python", "train.py", str(pause), code], 4, timed=False, **{"share_import": True, **settings}
        )
        for name, pause in zip(("reference", "candidate"), pauses, strict=True)
    }
    with contextlib.closing(Runner(folder, folder / "logs")) as runner:
        runner.loop.ordinary(jobs, seconds)
    logs = (path.read_text() for path in sorted(folder.glob("logs/*.log")))
    marks = [{word: float(at) for word, at in re.findall(r"(?m)^(\w+) ([\d.]+)$", log)} for log in logs]
    return [runner.loop.traces(*each) for each in jobs.items()], marks


def test_a_faster_candidate_computes_only_the_steps_that_the_reference_chose(tmp_path):
    ([old], [new]), marks = both(tmp_path, (0.15, 0), seconds=12, share_import=False)
    assert marks[1]["shares"] < marks[0]["ended"]
    assert (old.course.has_skipped, new.course.end, new.starts) == (True, "finished", 1)
    for name in ("computed", "weights"):
        assert new.course.series[name].tolist() == old.course.series[name].tolist()
    assert [each.validation for each in new.course.pauses] == [each.validation for each in old.course.pauses]


@pytest.mark.parametrize(
    "code",
    [
        "held = socket.create_server(('127.0.0.1', {port}))",
        "held = torch.distributed.TCPStore('127.0.0.1', {port}, 1, True)",
        "import subprocess; subprocess.run('true')",
        # What CUDA does when it is first used.
        "[call() for call, _ in torch.cuda._queued_calls if 'trailing' in call.__module__]",
    ],
)
def test_what_the_sides_would_share_waits_for_the_references_end(tmp_path, code):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    ([old], [new]), marks = both(tmp_path, (0.03, 0), code.format(port=port))
    assert old.course.end == new.course.end == "finished"
    assert marks[1]["began"] < marks[0]["ended"] < marks[1]["shares"]


def test_a_port_that_compiled_code_takes_fails_neither_side(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    code = f"import _socket; held = _socket.socket(); held.bind(('127.0.0.1', {port}))"
    ([old], [new]), _ = both(tmp_path, (0.03, 0), code)
    assert old.course.end == new.course.end == "finished"


def test_a_file_is_downloaded_once(tmp_path):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\ndata")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        code = f"import urllib.request as r; r.urlretrieve('http://127.0.0.1:{server.server_port}/a', 'a')"
        (_, [new]), _ = both(tmp_path, (0.03, 0), code)
        server.shutdown()
    assert (asked, new.course.end) == (["/a"], "finished")


def test_sides_with_a_writable_path_run_one_after_the_other(tmp_path):
    marks = both(tmp_path, (0.01, 0), writable=["out"])[1]
    assert marks[0]["ended"] < marks[1]["began"]


def test_it_gives_way_when_memory_runs_short(tmp_path, monkeypatch):
    amounts = iter([100])
    monkeypatch.setattr(trailing.memory, "available_bytes", lambda: next(amounts, 40))
    (_, [new]), marks = both(tmp_path, (0.01, 0))
    assert (new.course.end, new.starts) == ("finished", 2)
    assert marks[0]["ended"] < marks[-1]["began"]
