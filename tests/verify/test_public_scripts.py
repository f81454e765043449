"""Scripts in the style of well-known public ones, each with a harmless change and a real one."""

import pytest
from comparisons import said

NEEDS = {
    "public/with_timm.py": "timm",
    "public/llama_lora.py": "peft",
    "public/mixtral.py": "transformers",
    "with_lightning.py": "lightning",
}
# The script under tests/scripts, arguments for both sides, harmless ones, real ones, the phase at fault.
CASES = [
    ("public/nanogpt.py", "", "--no_flash", "--weight_decay 0.11", "optimizer"),
    ("public/nanogpt.py", "--dtype bfloat16", "--no_flash", "--weight_decay 0.11", "optimizer"),
    ("public/word_model.py", "", "--decoder_chunks 3", "--lr 5.05", "optimizer"),
    ("public/gan.py", "", "--logits", "--beta1 0.55", "optimizer"),
    ("public/with_timm.py", "", "--channels-last", "--model-ema-decay 0.89", "optimizer"),
    ("public/with_timm.py", "--amp bf16 -b 4", "--channels-last", "--model-ema-decay 0.89", "optimizer"),
    ("public/ppo.py", "", "--log-softmax", "--clip-coef 0.25", "forward"),
    # LoRA's second matrix starts at zero, so this fault of the forward first shows in a gradient.
    (
        "public/llama_lora.py",
        "",
        "--attn_implementation eager --gradient_checkpointing",
        "--lora_alpha 16.16",
        "backward",
    ),
    (
        "public/mixtral.py",
        "",
        "--experts_implementation batched_mm",
        "--router_aux_loss_coef 0.01",
        "forward",
    ),
    ("with_lightning.py", "", "accumulate", "backward-bug", "backward"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("script", "both", "harmless", "real", "phase"), CASES)
def test_the_first_try_is_right(compare, script, both, harmless, real, phase):
    pytest.importorskip(NEEDS.get(script, "torch"))
    check = compare(both, f"{both} {harmless}", script=script, steps=10)
    assert (check.verdict, check.method) == ("equivalent", "float64"), said(check)
    check = compare(both, f"{both} {real}", script=script, steps=10)
    assert (check.verdict, check.phase) == ("diverged", phase), said(check)


@pytest.mark.slow
def test_batch_norm_over_two_values_in_bf16_is_no_false_alarm(compare):
    pytest.importorskip("timm")
    check = compare("-b 2", "-b 2 --amp bf16", script="public/with_timm.py", steps=10)
    assert check.verdict == "equivalent", said(check)
