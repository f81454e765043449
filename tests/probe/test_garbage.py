"""Sparing the garbage collector changes nothing that a script or a verdict can see."""

import pytest
from jobs import result, run

from samestep.run.spec import Plan, Spec

WHOLE = {"spec": Spec(plan=Plan()), "timed": False, "share_import": False}
# The optimizer imports dynamo, after the model was made.
SCRIPT = """
import gc, weakref, torch
class Cycle(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.own = [self]
model, dropped = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)), Cycle()
gone = weakref.ref(dropped)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(4):
    model(torch.randn(4, 2)).square().sum().backward()
    optimizer.step()
"""
UNCLOSED = "holder = Cycle()\nholder.file = open('out/last', 'w')\nholder.file.write('whole')\n"


def test_a_model_from_before_the_import_is_found_and_can_be_freed(tmp_path):
    launched = run(tmp_path, SCRIPT + "del dropped\ngc.collect()\nassert gone() is None", **WHOLE)
    assert launched["status"] == "completed", launched["cause"]
    assert result(launched)["buffers"]


@pytest.mark.parametrize("writable", [[], ["out"]])
def test_an_unclosed_file_is_flushed_wherever_it_can_be_read(tmp_path, writable):
    (tmp_path / "out").mkdir()
    argv = ["python", "train.py"] if writable else ["sh", "-c", "python train.py && grep whole out/last"]
    launched = run(tmp_path, SCRIPT + UNCLOSED, argv, writable=writable, **WHOLE)
    assert launched["status"] == "completed", launched["cause"]
    assert not writable or (tmp_path / "out/last").read_text() == "whole"
