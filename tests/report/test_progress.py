"""What `samestep compare` shows while it times two commands."""

import io
import sys
import threading
from types import SimpleNamespace

from records import measurement

from samestep.config.cases import Speed
from samestep.report import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_off_a_terminal_each_pair_gets_one_line(capfd):
    shown = progress.Progress(Speed(max_seconds=60))
    for count in (1, 2):
        shown.on_turn()
        shown.on_pair(measurement([1.25] * count))
    shown.close()
    first, second = capfd.readouterr().err.splitlines()
    assert first == "    10 s  1.250x from 1 pair"
    assert second.startswith("    20 s  1.250x")


def test_on_a_terminal_a_bar_is_drawn_without_a_thread_and_cleared(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: 100.0))
    threads = set(threading.enumerate())
    shown = progress.Progress(Speed(max_seconds=15))
    shown.on_pair(measurement([1.25]))
    assert terminal.getvalue().endswith("| 10 of at most 15 s: 1.250x from 1 pair")
    shown.on_pair(measurement([1.25] * 2))
    assert "| 15 of at most 15 s: 1.250x" in terminal.getvalue()
    assert set(threading.enumerate()) <= threads
    shown.close()
    assert "\n" not in terminal.getvalue()
    assert terminal.getvalue().endswith(" \r")
