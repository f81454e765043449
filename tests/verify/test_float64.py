"""Verdicts from runs in float64, on real, unmodified scripts."""

import pytest
from comparisons import LAYOUTS_ON_RANKS, line_of, said, slow

STYLES = ["accumulate two-optimizers renamed", "scaler fused", "fp16 scaler", "master", "bf16"]
# With Adam: if its first step overflows, torch's fused SGD goes on with momentum that was never set.
SLOW_STYLES = [
    "accumulate closure compile",
    "sparse accumulate",
    "accumulate compile-step",
    "adam fp16 scaler fused",
    "ddp",
    "fsdp",
]
LOOPS, LAYOUTS = {"script": "loops.py"}, {"script": "layouts.py"}


def against_plain(compare, style):
    return compare("adam" if "adam" in style else "", style, steps=10 if "fp16" in style else 6)


def assert_equivalent(check):
    assert (check.verdict, check.method) == ("equivalent", "float64"), said(check)


def place(check):
    return check.verdict, check.phase, check.step


@pytest.mark.parametrize("style", [*STYLES, *slow(SLOW_STYLES)])
def test_another_style_is_equivalent(compare, style):
    assert_equivalent(against_plain(compare, style))


@pytest.mark.parametrize("style", [STYLES[0], *slow(STYLES[1:] + SLOW_STYLES)])
def test_a_bug_is_found_in_any_style(compare, style):
    check = against_plain(compare, f"{style} backward-bug")
    assert (check.verdict, check.phase) == ("diverged", "backward"), said(check)
    assert check.tensor.removeprefix("inner.") == "up.bias"


def test_a_tenth_of_a_percent_in_the_rate_shows_in_bf16_and_is_named(compare):
    check = compare("", "bf16 rate-bug")
    assert place(check) == ("diverged", "optimizer", 1)
    assert "lr is 0.1001, not 0.1." in said(check)


@pytest.mark.parametrize(
    ("both", "change", "phase", "step", "words"),
    [
        ("", "unseeded", "init", 1, "another seed"),
        ("", "unseeded-data", "data", 1, "other data"),
        ("staged bf16", "staged-bug", "forward", 1, "loss off by 1.0e-02 in float64"),
        ("two-optimizers rare", "period-bug", "optimizer", 4, "Only this side updates"),
        ("", "dropout", "forward", 1, "Only this side applies dropout"),
        ("", "nan", "forward", 3, "not finite"),
        ("", "clamps-after", "optimizer", 1, "update"),
        ("adam", "beta-bug", "optimizer", 2, "beta1 is 0.8, not 0.9"),
        ("odd", "ema-in-bf16", "optimizer", 1, "value off by"),
        ("odd", "ema-forgotten", "optimizer", 1, "never changes on this side"),
        ("clips", "clip-bug", "backward", 1, "clipped: to 0.02, not to 0.01"),
        ("clips", "halved", "backward", 1, "Before clipping, every gradient is 0.5 times"),
        *slow(
            [
                ("", "tied", "init", 1, "Only the other side's optimizers have head.weight"),
                ("", "clips", "backward", 1, "agree until they are clipped"),
                ("", "clips-inside", "optimizer", 1, "update"),
                ("norm tied", "momentum-bug", "forward", 1, "norm.momentum is 0.2, not 0.1"),
                ("norm tied", "no-statistics", "forward", 1, "keeps no running statistics"),
                ("odd", "ema-bug", "optimizer", 2, "such as an EMA"),
                ("adam huge", "no-zero-grad", "backward", 2, "gradient"),
                ("ddp", "rank-bug", "optimizer", 1, "Its ranks begin with the same"),
            ]
        ),
    ],
)
def test_a_divergence_is_placed_and_explained(compare, both, change, phase, step, words):
    check = compare(both, f"{both} {change}")
    assert place(check) == ("diverged", phase, step), said(check)
    assert words in said(check)


def test_the_first_operator_that_differs_is_named_with_its_line(compare):
    check = compare("", "gelu")
    number = line_of("features.py", "functional.gelu")
    assert (check.origin.operator, check.origin.file, check.origin.line) == (
        "aten.gelu",
        "features.py",
        number,
    )
    assert f"is aten.gelu, called at features.py:{number}." in said(check)


def test_an_operator_in_backward_is_named_with_the_line_of_its_forward(compare):
    check = compare("", "backward-bug")
    number = line_of("features.py", "* 1.5")
    assert f"is aten.mul in MulBackward0, called at features.py:{number}." in said(check)


def test_training_that_amplifies_any_rounding_is_judged_at_every_step(compare):
    assert_equivalent(check := compare("chaotic", "chaotic accumulate"))
    assert "each update cut to a thousandth" in said(check)
    check = compare("chaotic", "chaotic accumulate late-rate-bug")
    assert place(check) == ("diverged", "optimizer", 6), said(check)


@pytest.mark.slow
def test_a_script_that_asserts_its_dtypes_runs_in_float64(compare):
    assert_equivalent(compare("asserts-dtype", "asserts-dtype accumulate"))


def test_a_script_without_a_seed_gets_one(compare):
    flaws = "unseeded unseeded-data noisy"
    check = compare(flaws, f"{flaws} again")
    assert (check.verdict, "samestep gave it one" in said(check)) == ("identical", True)
    assert compare(flaws, f"{flaws} rate-bug").phase == "optimizer"


@pytest.mark.slow
@pytest.mark.parametrize(("flaw", "reason"), [("unseeded", "unseeded"), ("noisy", "nondeterministic")])
def test_without_remedies_the_flaw_is_only_diagnosed(compare, flaw, reason):
    check = compare(flaw, f"{flaw} fused", remedies=False)
    assert (check.verdict, check.reason) == ("inconclusive", reason)
    assert "--seed 0" in said(check)


def test_dropout_is_turned_off_where_only_the_masks_differ(compare):
    assert_equivalent(check := compare("dropout", "dropout other-masks accumulate"))
    assert "dropout was turned off" in said(check)
    assert compare("dropout", "dropout other-masks accumulate", remedies=False).reason == "dropout_differs"


@pytest.mark.parametrize(
    ("bug", "phase", "step", "words"),
    [
        ("masks-part", "forward", 3, "masks were the same at first"),
        ("other-masks dropout-bug", "forward", 1, "rates are 0.25, not 0.2"),
        *slow([("other-masks rate-bug", "optimizer", 1, "lr is 0.1001")]),
    ],
)
def test_turning_dropout_off_hides_no_bug(compare, bug, phase, step, words):
    check = compare("dropout", f"dropout {bug}")
    assert place(check) == ("diverged", phase, step), said(check)
    assert words in said(check)


@pytest.mark.parametrize("loop", ["by-hand", *slow(["autograd-grad", "autograd-grad by-hand", "func"])])
def test_a_loop_without_an_optimizer_or_backward(compare, loop):
    assert_equivalent(compare("", f"{loop} accumulate", **LOOPS))
    assert place(compare("", f"{loop} rate-bug", **LOOPS)) == ("diverged", "optimizer", 1)
    assert place(compare(loop, f"{loop} backward-bug", **LOOPS)) == ("diverged", "backward", 1)


def test_updates_by_hand_of_a_layer_whose_graph_depends_on_the_dtype(compare):
    assert_equivalent(compare("by-hand recurrent", "by-hand recurrent halves", **LOOPS))


@pytest.mark.parametrize("optimizer", ["lbfgs", *slow(["muon", "lion"])])
def test_any_optimizer(compare, optimizer):
    assert compare(optimizer, f"{optimizer} accumulate", **LOOPS).agrees
    assert place(compare(optimizer, f"{optimizer} rate-bug", **LOOPS)) == ("diverged", "optimizer", 1)


@pytest.mark.parametrize("layout", ["flat-master", *slow(["split-qkv", *LAYOUTS_ON_RANKS])])
def test_a_layout_is_equivalent_to_one_process_unless_its_divisor_is_wrong(compare, layout):
    check = compare("", layout, **LAYOUTS)
    assert check.agrees, said(check)
    # torch's pipeline leaves its losses undivided, so it looks like a loss that lacks its divisor.
    phase = {"pipeline": "forward", "reduce-in-step": "optimizer"}.get(layout, "backward")
    assert place(compare("", f"{layout} wrong-divisor", **LAYOUTS)) == ("diverged", phase, 1)


@pytest.mark.slow
def test_a_wrong_loss_under_ddp_is_not_blamed_on_the_model(compare):
    check = compare("", "ddp smoothed")
    assert (check.phase, check.tensor) == ("forward", "loss"), said(check)


@pytest.mark.slow
def test_replicas_must_agree(compare):
    check = compare("reduce-in-step", "reduce-in-step lost-reduction", **LAYOUTS)
    assert (check.verdict, check.phase) == ("diverged", "backward")
    assert "not being averaged" in said(check)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "script"),
    [
        ("moe", "moe batched-experts", "layouts.py"),
        ("odd", "odd padding-masked scaler", "features.py"),
        ("norm tied", "norm tied scaler", "features.py"),
        ("cancelling", "cancelling reordered", "features.py"),
    ],
)
def test_no_false_alarm(compare, old, new, script):
    assert_equivalent(compare(old, new, script=script))


def test_the_same_mathematics_with_worse_rounding_diverges(compare):
    check = compare("", "rounds-to-bf16")
    assert (check.verdict, check.reason, check.phase) == ("diverged", "rounds_worse", "forward")


def test_three_steps_are_too_few_to_pass(compare):
    assert compare("", "accumulate", steps=3).reason == "too_short"


@pytest.mark.slow
def test_flat_shards_get_the_remedy_for_kernels_that_do_not_repeat(compare):
    check = compare("fsdp1 atomics", "ddp atomics", **LAYOUTS)
    assert check.verdict == "equivalent", said(check)
    assert "deterministic algorithms were turned on" in said(check)
