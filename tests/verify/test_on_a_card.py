"""Whole verdicts on a GPU if there is one, the most important first. `make gpu-check` begins with these."""

import math
import subprocess
import sys

import pytest
import torch
from comparisons import said
from jobs import REPOSITORY

HAS_GPU = torch.cuda.is_available()
SETTINGS = {"script": "on_card.py", "env": {} if HAS_GPU else {"TRITON_INTERPRET": "1"}}
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="no CUDA device")
pytestmark = pytest.mark.slow


@pytest.fixture
def judged(compare):
    return lambda both, change: compare(both, f"{both} {change}", math.inf, **SETTINGS)


def test_flash_attention_dropout_and_a_fused_optimizer_are_judged_in_float64(judged):
    check = judged("flash dropout", "fused")
    assert (check.verdict, check.method) == ("equivalent", "float64"), said(check)


def test_a_bug_far_below_bf16s_rounding_is_placed(judged):
    check = judged("flash dropout", "gelu")
    assert (check.verdict, check.phase, check.step) == ("diverged", "forward", 1), said(check)


def test_a_triton_kernel_is_an_island(judged):
    check = judged("", "triton")
    assert (check.verdict, check.width) == ("equivalent", 64), said(check)
    check = judged("", "triton slope")
    assert (check.verdict, check.phase) == ("diverged", "backward"), said(check)


def test_the_run_is_followed_to_a_late_bug(judged):
    check = judged("", "fused late")
    assert (check.verdict, check.step) == ("diverged", 41), said(check)


def test_resuming(compare):
    check = compare.resume("fused", "fused resume", math.inf, **SETTINGS)
    assert check.agrees, said(check)
    assert compare.resume("fused", "fused resume forgets", math.inf, **SETTINGS).lost == ["optimizer state"]


@needs_gpu
def test_a_model_that_fills_the_card_gets_its_verdict(judged):
    peak = int(subprocess.check_output([sys.executable, REPOSITORY / "tests/scripts/on_card.py", "large"]))
    check = judged(f"large cap={peak * 5 // 4}", "fused")
    assert (check.verdict, check.width) == ("equivalent", 32), said(check)


def test_flex_attention_is_replaced_by_its_mathematics(judged):
    check = judged("", "flex")
    assert (check.verdict, check.method) == ("equivalent", "float64"), said(check)
    check = judged("flex", "window")
    assert (check.verdict, check.phase, check.step) == ("diverged", "forward", 1), said(check)


@needs_gpu
@pytest.mark.parametrize("how", ["compile", "graphed"])
def test_cuda_graphs_are_off_in_the_wide_run(compare, how):
    check = compare("", f"{how} fused", **SETTINGS)
    assert (check.verdict, check.method) == ("equivalent", "float64"), said(check)
