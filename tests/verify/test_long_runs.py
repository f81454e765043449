"""Runs that are too slow to compute. The one long row of rare.py comes at step 150 of each 200."""

import functools
import math
import textwrap
from pathlib import Path

import pytest
from comparisons import line_of, said, slow

from samestep.judge.plan import traces
from samestep.run.spec import Plan


@pytest.fixture
def follow(compare):
    return lambda both, change: compare(both, f"{both} {change}", math.inf, script="rare.py", steps=5)


@pytest.mark.parametrize(
    ("both", "change", "phase", "step", "words"),
    [
        ("", "drops-label", "data", 150, "other labels.\nIn the loader's batch, only field 'labels' differs"),
        ("", "half-count", "optimizer", 257, "count of steps is 256, not 257"),
        ("", "no-clipping", "backward", None, "by no function of torch's, not to 50"),
        ("", "export-flipped", "saving", 600, "The first tensor that differs in export.pt is head.weight."),
        *slow(
            [
                ("halves", "stays", "forward", 151, "head is the first layer"),
                ("", "leaks", "backward", 334, "since they were zeroed is 8, not 4"),
                ("zeroes-in-place halves", "leaks", "backward", 334, "since they were zeroed is 8, not 4"),
                ("", "clips-later", "backward", None, "to 70, not to 50"),
                ("", "late-gain", "forward", None, "head is the first layer"),
                ("plateau", "plateau-max", "optimizer", None, "lr is"),
                ("", "guard", "forward", None, "leaves out a batch"),
            ]
        ),
    ],
)
def test_a_rare_fault_is_placed(follow, both, change, phase, step, words):
    check = follow(both, change)
    assert (check.verdict, check.phase, step and check.step) == ("diverged", phase, step), said(check)
    assert words in said(check)


def test_what_a_long_batch_leaves_behind_is_placed_to_its_line(follow):
    check = follow("", "stays")
    assert (check.phase, check.step, check.tensor, check.starts) == ("forward", 151, "head", 5), said(check)
    place = {
        "operator": "aten.mul",
        "module": "Model",
        "file": "rare.py",
        "line": line_of("rare.py", "the gain"),
    }
    assert check.origin.model_dump() == place


@pytest.mark.parametrize(
    ("both", "change", "starts"),
    [
        ("", "same", 2),
        *slow(
            [
                ("halves", "same", 3),
                ("guard plateau", "same", 2),
                ("", "clips-by-hand", None),
                ("halves", "zeroes-in-place", 3),
                ("", "no-count", None),
            ]
        ),
    ],
)
def test_a_harmless_change_passes(follow, both, change, starts):
    check = follow(both, change)
    assert (check.agrees, starts and check.starts) == (True, starts), said(check)
    assert (check.coverage.epochs, check.coverage.validations) == (3, 0)
    assert check.coverage.computed < check.coverage.followed / 3


@pytest.mark.parametrize(
    ("change", "verdict", "step"), [("same", "identical", None), *slow([("half-count", "diverged", 257)])]
)
def test_steps_that_are_kept_as_means_give_the_same_verdict(compare, monkeypatch, change, verdict, step):
    monkeypatch.setattr(traces, "Plan", functools.partial(Plan, single_steps=32))
    _, evidence = compare.evidence("", change, math.inf, script="rare.py", steps=5)
    course = evidence.traces["reference"][0].course
    assert len(course.last_steps) < course.steps / 2
    assert (course.steps, course.epochs) == (600, [1, 201, 401])
    check = compare("", change, math.inf, script="rare.py", steps=5)
    assert (check.verdict, check.step) == (verdict, step), said(check)


@pytest.mark.parametrize(
    ("new", "verdict", "step"),
    [("self.calls >= 371", "diverged", 371), *slow([("371 < self.calls", "identical", None)])],
)
def test_a_step_that_a_changed_line_names_is_computed(compare, tmp_path, new, verdict, step):
    source = (Path(__file__).parents[1] / "scripts/rare.py").read_text()
    for name, test in (("old.py", "self.calls > 371"), ("new.py", new)):
        (tmp_path / name).write_text(source.replace('on("late-gain") and self.calls > 400', test))
    check = compare.scripts(tmp_path / "old.py", tmp_path / "new.py")
    assert (check.verdict, check.step) == (verdict, step), said(check)


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("classes = list(set(names))", "inconclusive"),
        ("classes = ['cat', 'dog']; list(set(names))", "identical"),
    ],
)
def test_a_change_that_depends_on_the_order_of_a_set_does_not_pass_by_luck(compare, tmp_path, line, verdict):
    source = """
        import torch
        torch.manual_seed(0)
        names = ["dog", "cat", "cat", "dog"]
        classes = sorted(set(names))
        model, labels = torch.nn.Linear(2, 2), torch.tensor([*map(classes.index, names)])
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(8):
            torch.nn.functional.cross_entropy(model(torch.randn(4, 2)), labels).backward()
            optimizer.step()
    """
    (tmp_path / "old.py").write_text(source := textwrap.dedent(source))
    (tmp_path / "new.py").write_text(source.replace("classes = sorted(set(names))", line))
    check = compare.scripts(tmp_path / "old.py", tmp_path / "new.py")
    assert (check.verdict, "new.py:5" in said(check)) == (verdict, verdict == "inconclusive"), said(check)


def test_a_pass_names_the_changed_lines_that_never_ran(compare, tmp_path):
    source = "\n".join(
        [
            "import torch",
            "torch.manual_seed(0)",
            "model = torch.nn.Linear(2, 1)",
            "optimizer = torch.optim.SGD(model.parameters(), 0.1)",
            "for step in range(8):",
            "    loss = model(torch.randn(4, 2)).square().mean()",
            "    if loss > 100:",
            "        loss = loss / 2",
            "    loss.backward()",
            "    optimizer.step()",
        ]
    )
    (tmp_path / "old.py").write_text(source)
    (tmp_path / "new.py").write_text(source.replace("/ 2", "/ 3").replace("> 100", "> 1e2"))
    check = compare.scripts(tmp_path / "old.py", tmp_path / "new.py")
    [idle] = check.coverage.idle_lines
    assert (check.verdict, idle.endswith("new.py:8")) == ("identical", True)
    assert f"These changed lines ran in no computed step: {idle}." in check.details
