"""Verdicts on scripts with kernels that have no float64, and on scripts that leave no memory for it."""

import math
import re
import subprocess
import sys

import pytest
from comparisons import said, slow
from jobs import REPOSITORY

from samestep.common.files import to_json
from samestep.judge.plan.numerics import compare_runs
from samestep.judge.plan.traces import Source, Traces
from samestep.records.trace import Trace

LIBRARIES = REPOSITORY / ".cache/kernels"


@pytest.fixture
def judged(compare):
    return lambda both, change: compare(both, f"{both} {change}", math.inf, script="opaque.py")


def test_a_kernel_whose_mathematics_is_known_leaves_no_floor(judged):
    check = judged("", "flash norm")
    assert (check.verdict, check.method, check.starts) == ("equivalent", "float64", 4), said(check)
    assert {(each.name, each.resembles, each.has_floor) for each in check.kernels} == {
        ("Flash", "causal attention", False),
        ("Norm", "an RMS norm", False),
    }
    errors = [error for each in check.kernels if each.name == "Flash" for error in each.errors]
    assert [1e-3 < each.error < 2 * each.plain for each in errors] == [True] * 4


@pytest.mark.parametrize(
    ("both", "change"),
    [
        ("", "raw"),
        *slow([("plain-sgd", "sgd")]),
        *slow([("", kind) for kind in ("half", "single", "backward", "operator", "triton", "fp32 raw-cast")]),
        *slow(
            [
                ("flash norm half", style)
                for style in ("split", "accumulate", "compile split", "recompute split")
            ]
        ),
    ],
)
def test_a_right_kernel_is_equivalent(judged, both, change):
    check = judged(both, change)
    assert (check.verdict, check.width) == ("equivalent", 64), said(check)
    assert check.kernels


@pytest.mark.parametrize(
    ("both", "change", "phase", "step", "kernel"),
    [
        ("", "flash dk", "backward", 1, "Flash"),
        *slow([
            ("", "flash bf16-only", "forward", 1, "Flash"),
            ("raw", "gelu", "forward", 1, None),
            ("raw", "slope", "backward", 1, "Wave"),
            ("", "flash gelu", "forward", 1, None),
            ("", "flash scale", "forward", 1, "Flash"),
            ("", "flash late", "forward", 12, None),
            ("flash", "late-dk", "backward", 6, "Flash"),
            ("", "operator in-validation", "validation", 16, None),
            ("drop", "gelu", "forward", 1, None),
            ("", "half bend", "forward", 1, None),
            ("", "operator slope", "backward", 1, None),
            ("half", "mlp-gradient", "backward", 1, None),
            ("plain-sgd", "sgd rate", "optimizer", 1, None),
        ]),
    ],
)  # fmt: skip
def test_a_bug_inside_or_beside_a_kernel_is_placed(judged, both, change, phase, step, kernel):
    check = judged(both, change)
    assert (check.verdict, check.phase, check.step, check.kernel) == ("diverged", phase, step, kernel), said(
        check
    )


def test_a_kernels_worst_tensor_is_named_beside_plain_torchs(judged):
    pattern = (
        r"Flash resembles causal attention, but in bf16 its gradient of input 2 is 1\.\de-02 .* plain torch's"
    )
    assert re.search(pattern, said(judged("", "flash dk")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("half", "half accumulate", "equivalent"),
        ("half", "half gelu", "diverged"),
        ("half", "", "equivalent"),
        ("", "flash norm", "equivalent"),
        ("", "flash dk", "diverged"),
        ("", "half", "inconclusive"),
    ],
)
def test_against_a_baseline(compare, old, new, verdict):
    case, evidence = compare.evidence(old, new, math.inf, script="opaque.py")
    (first, _), (second, job) = ((each.name, each.job) for each in case.sides)
    loop = compare.loop()
    made = loop.for_baseline(case, first, evidence.records[first]).traces
    stored = Source(first, [Trace.model_validate_json(to_json(each.model_dump())) for each in made], True)
    traces = Traces((stored, Source(second, loop.traces(second, job))), math.inf)
    check = loop._until_known(
        {second: job}, lambda: compare_runs(*evidence.records.values(), "its baseline", traces)
    )
    assert check.verdict == verdict, said(check)


@pytest.mark.slow
def test_a_change_to_8_bits_is_lossy_and_has_a_size(judged):
    check = judged("", "fp8")
    assert (check.verdict, check.reason) == ("diverged", "lossy")
    assert re.search(r"gradients are off by up to \d\.\de-02", check.summary), check.summary
    assert judged("fp8", "gelu").reason == "beyond_rounding"


@pytest.mark.slow
def test_a_quarter_more_memory_than_the_script_needs_is_enough(compare):
    plain = subprocess.check_output([sys.executable, REPOSITORY / "tests/scripts/filling.py"], text=True)
    cap = f"cap={int(plain.split()[1]) * 5 // 4}"
    check = compare(cap, f"{cap} fused", math.inf, script="filling.py", steps=5)
    assert (check.verdict, check.width) == ("equivalent", 32), said(check)
    check = compare(cap, f"{cap} gelu", math.inf, script="filling.py", steps=5)
    assert (check.verdict, check.phase, check.step) == ("diverged", "forward", 1), said(check)


@pytest.mark.slow
@pytest.mark.skipif(not LIBRARIES.exists(), reason="`make test-kernels` installs the libraries")
@pytest.mark.parametrize(
    ("both", "harmless", "bug", "phase", "step"),
    [
        ("", "liger", "liger norm-eps", "forward", 1),
        ("", "flex", "flex window", "forward", 1),
        ("deepspeed bf16", "eager", "beta", "optimizer", 2),
        ("4bit lora", "eager", "norm-eps", "forward", 1),
    ],
)
def test_other_peoples_libraries(compare, both, harmless, bug, phase, step):
    settings = {"script": "stacks.py", "env": {"PYTHONPATH": str(LIBRARIES), "TRITON_INTERPRET": "1"}}
    check = compare(both, f"{both} {harmless}", math.inf, **settings)
    assert check.verdict == "equivalent", said(check)
    check = compare(both, f"{both} {bug}", math.inf, **settings)
    assert (check.verdict, check.phase, check.step) == ("diverged", phase, step), said(check)
