"""`samestep check` on the benchmark's script, in which a comment marks where each fault begins."""

import json
import math
import subprocess

import pytest
from comparisons import said, slow
from jobs import REPOSITORY
from projects import tool

from samestep.adhoc.comparison import check_one
from samestep.probe.check.hashing import lines_that_iterate_sets

SCRIPT = REPOSITORY / "benchmarks/unsound/train.py"


def marked(fault):
    lines = enumerate(SCRIPT.read_text().splitlines(), 1)
    return next(number for number, line in lines if fault in line.partition("  # ")[2].split())


@pytest.fixture
def check(compare):
    return lambda words: check_one(compare.job(words, script=SCRIPT), compare.loop(), math.inf).numerics


@pytest.mark.parametrize(
    "words", ["guarded sorted-listing run-name", *slow(["scaler", "workers", "compile"])]
)
def test_a_sound_script_passes_in_two_starts(check, words):
    found = check(words)
    assert (found.outcome, found.starts) == ("pass", 2), said(found)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("default-rng", "first drawn from at train.py:"),
        *slow(
            [
                ("torch-unseeded", "Add `torch.manual_seed(0)`"),
                ("numpy-clock", "another seed in each run"),
                ("worker-rng", "in a loader's worker"),
                ("two-names", "order of a set"),
                ("listing", "folder's listing"),
                ("as-completed", "order in which they finish"),
                ("unwritten-sum", "before writing it, in aten.add"),
                ("atomic", "unsound.total gives other results"),
            ]
        ),
    ],
)
def test_the_source_of_chance_is_named_with_its_line(check, fault, words):
    found = check(fault)
    assert (found.outcome, found.origin.line, found.starts <= 5) == ("fail", marked(fault), True), said(found)
    assert words in said(found)
    assert (
        fault == "atomic" or found.details[-1] == "samestep tried that, and the script then repeats itself."
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faults", "words"), [("default-rng listing", "folder's"), ("default-rng atomic", "unsound.total")]
)
def test_a_second_source_is_named_too(check, faults, words):
    found = check(faults)
    assert found.origin.line == marked(faults.split()[0]), said(found)
    assert any("another" in each and words in each for each in found.details), said(found)


@pytest.mark.parametrize(
    ("fault", "phase", "operator", "words"),
    [
        ("sqrt-zero", "backward", "aten.div", "The divisor is 0 in 1 of 4 rows."),
        *slow(
            [
                ("empty-row", "forward", "aten._softmax", "A mask hides all of 5 of the 20 rows"),
                ("half-overflow huge", "forward", "aten.pow", "float16 ends at 65504"),
                ("bad-sample workers", "data", None, "has 1 NaN, in 1 of"),
            ]
        ),
    ],
)
def test_a_nan_is_followed_to_its_birth(check, fault, phase, operator, words):
    found = check(fault)
    assert (found.reason, found.step, found.phase) == ("not_finite", 16, phase), said(found)
    assert (found.origin.operator, found.origin.line) == (operator, marked(fault.split()[0]))
    assert words in said(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("both", "change", "verdict", "fault"),
    [("", "log-zero", "diverged", "log-zero"), ("as-completed", "same", "inconclusive", "as-completed")],
)
def test_a_comparison_gives_the_same_answer(compare, both, change, verdict, fault):
    found = compare(both, f"{both} {change}", math.inf, script=SCRIPT)
    assert (found.verdict, found.origin.line) == (verdict, marked(fault)), said(found)


def test_the_command_prints_json_and_fails(tmp_path):
    words = [
        tool("samestep"),
        "check",
        f"python {SCRIPT} zero-epsilon",
        "--json",
        "--share-import",
        "--threads=1",
    ]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    found = json.loads(done.stdout)["numerics"]
    assert (done.returncode, found["verdict"], found["phase"], found["step"]) == (
        1,
        "diverged",
        "optimizer",
        1,
    )
    assert found["origin"] == {
        "operator": "aten.addcdiv_",
        "module": None,
        "file": "train.py",
        "line": marked("zero-epsilon"),
    }


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("ids = {name: i for i, name in enumerate(set(names))}", {1}),
        ("seen = {a for a in b}\nfor each in seen: pass", {2}),
        ("kept = [each for each in old.keys() & new.keys()]", {1}),
        ("split = hash(name) % 10", {1}),
        ("ids = {name: i for i, name in enumerate(sorted(set(names)))}", set()),
        ("seen = set(names)\nif name in seen: count = len(list(seen))", set()),
    ],
)
def test_only_going_through_a_set_depends_on_its_order(source, lines):
    assert lines_that_iterate_sets(source) == lines
