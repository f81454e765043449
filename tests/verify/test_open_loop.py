"""Verdicts from open loop, on real scripts that cannot run in float64."""

import pytest
from comparisons import said, slow

STYLES = [
    "accumulate two-optimizers renamed",
    "accumulate closure compile",
    "scaler fused",
    "fp16 scaler",
    "master",
    "sparse accumulate",
    "ddp",
    "fsdp",
]
# With Adam: if its first step overflows, torch's fused SGD goes on with momentum that was never set.
MORE_STYLES = ["accumulate compile-step", "adam fp16 scaler fused"]


@pytest.fixture
def compare(compare):
    return lambda old, new, **settings: compare(f"reads-bits {old}", f"reads-bits {new}", **settings)


def against_plain(compare, style):
    return compare("adam" if "adam" in style else "", style, steps=12 if "fp16" in style else 6)


@pytest.mark.parametrize("style", [STYLES[0], *slow(STYLES[1:] + MORE_STYLES)])
def test_another_style_is_no_divergence(compare, style):
    check = against_plain(compare, style)
    # In fp16 a gradient that is 1% off would not show.
    reason = "too_noisy" if "fp16" in style or style == "master" else "within_rounding"
    assert (check.reason, check.method) == (reason, "open_loop"), said(check)
    assert "cannot run in float64: it reads the bits" in said(check)


@pytest.mark.parametrize("style", [STYLES[0], *slow(STYLES[1:] + MORE_STYLES)])
def test_a_bug_is_found_in_any_style(compare, style):
    check = against_plain(compare, f"{style} backward-bug")
    assert (check.verdict, check.phase, check.tensor) == ("diverged", "backward", "up.bias")


def test_an_equivalence_states_its_resolution(compare):
    check = compare("", "scaler fused")
    assert [0 < phase.resolution.typical < 1e-3 for phase in check.phases.values()] == [True] * 3
    assert "The smallest errors that would have shown" in check.details[0]


def test_a_tenth_of_a_percent_in_the_rate_shows_even_in_bf16(compare):
    check = compare("", "bf16 rate-bug")
    assert (check.phase, check.step) == ("optimizer", 1)
    assert check.error == pytest.approx(1e-3, rel=0.1)
    assert check.noise < check.error / 10


@pytest.mark.slow
def test_two_ranks_against_two(compare):
    assert compare("ddp", "ddp accumulate").verdict == "equivalent"
    check = compare("ddp", "ddp rank-bug")
    assert (check.phase, check.step) == ("optimizer", 1)
    assert "on rank 1" in check.details[0]


@pytest.mark.slow
def test_buffers_are_checked_with_tied_weights(compare):
    assert compare("norm tied", "norm tied scaler").verdict == "equivalent"
    check = compare("norm tied", "norm tied momentum-bug")
    assert (check.phase, check.step, check.tensor) == ("forward", 1, "norm.running_mean")


@pytest.mark.parametrize(
    ("change", "phase", "step"),
    [
        ("unseeded", "init", 1),
        ("unseeded-data", "data", 1),
        ("nan", "forward", 3),
        ("clips-inside", "optimizer", 1),
        *slow([("tied", "init", 1), ("dropout", "forward", 1), ("clamps-after", "optimizer", 1)]),
    ],
)
def test_a_divergence_is_placed(compare, change, phase, step):
    check = compare("", change, follow_seconds=60)
    assert (check.verdict, check.phase, check.step) == ("diverged", phase, step)


@pytest.mark.parametrize(
    ("flaw", "reason", "words"),
    [
        ("unseeded", "unseeded", "other values of tokens.weight"),
        *slow([("unseeded-data", "nondeterministic", "in a second run the loss is off by")]),
        ("noisy", "nondeterministic", "in a second run the loss is off by"),
    ],
)
def test_a_reference_that_does_not_repeat_itself_is_diagnosed(compare, flaw, reason, words):
    check = compare(flaw, f"{flaw} fused", remedies=False)
    assert (check.verdict, check.reason) == ("inconclusive", reason)
    assert words in check.summary
    assert "generator has no seed, and is first drawn from at features.py:" in check.details[0]


@pytest.mark.slow
def test_seeding_from_outside(compare):
    flaws = "unseeded unseeded-data noisy"
    assert compare(flaws, f"{flaws} again", seed=0, deterministic=True).verdict == "identical"


def test_dropout_is_turned_off_and_hides_no_bug(compare):
    check = compare("dropout", "dropout other-masks")
    assert (check.verdict, "dropout was turned off" in said(check)) == ("equivalent", True)
    assert "rates are 0.25, not 0.2" in said(compare("dropout", "dropout other-masks dropout-bug"))
    check = compare("dropout", "dropout masks-part")
    assert (check.verdict, check.phase, check.step) == ("diverged", "forward", 3)


@pytest.mark.slow
def test_without_remedies_other_dropout_masks_are_only_named(compare):
    check = compare("dropout", "dropout other-masks accumulate", remedies=False)
    assert (check.verdict, check.reason) == ("inconclusive", "dropout_differs")
    assert "--no-dropout" in check.details[0]
    assert compare("dropout", "dropout other-masks accumulate rate-bug").phase == "optimizer"


def test_what_cannot_be_traced_is_inconclusive(compare):
    check = compare("lbfgs", "lbfgs accumulate")
    assert (check.verdict, check.reason) == ("inconclusive", "not_traceable")
    assert "LBFGS computes gradients more than once" in check.summary


@pytest.mark.slow
def test_lazy_layers_a_trial_forward_a_padding_row_and_an_ema(compare):
    check = compare("odd", "odd padding-masked scaler")
    assert check.verdict == "equivalent", check.model_dump(exclude={"phases"})
    check = compare("odd", "odd ema-bug")
    assert (check.verdict, check.phase) == ("diverged", "optimizer")
    assert check.tensor.startswith("copy.")


@pytest.mark.slow
def test_a_missing_zero_grad_shows_beside_huge_gradients(compare):
    check = compare("adam huge", "adam huge no-zero-grad")
    # The signal that is left over vanishes beside them, so only the ordinary runs show it.
    assert (check.verdict, check.reason, check.step) == ("diverged", "outside_trace", 2)
    assert "keep them?" in said(check)


@pytest.mark.slow
def test_a_loss_that_cancels_to_zero_is_no_false_alarm(compare):
    assert compare("cancelling", "cancelling reordered").verdict == "equivalent"


@pytest.mark.slow
def test_three_steps_are_too_few_to_pass(compare):
    assert compare("", "accumulate", steps=3).reason == "too_short"
