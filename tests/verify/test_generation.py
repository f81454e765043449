"""Scripts that only generate: with a cache, in a padded batch, or in another implementation."""

import math

import pytest
from comparisons import line_of, said, slow

MODEL = "distilbert/distilgpt2"


@pytest.fixture
def generate(compare):
    return lambda both, change: compare(both, f"{both} {change}", math.inf, script="generate.py")


@pytest.mark.parametrize(
    ("both", "change"),
    [
        ("sampled", "cache batch port"),
        *slow(
            [
                ("", "cache"),
                ("", "batch"),
                ("bf16", "cache batch"),
                ("sampled", "bf16"),
                ("sampled sorted", "batch"),
            ]
        ),
    ],
)
def test_another_way_to_generate_is_compared_at_each_token(generate, both, change):
    check = generate(both, change)
    assert (check.verdict, check.starts) == ("equivalent", 4), said(check)
    assert check.details[-1] == "It only infers. Covered 18 generated tokens in 3 sequences."
    gap = check.log_probabilities
    assert gap.tokens == 18
    assert gap.mean < 3 * gap.explained_mean < (0.1 if "bf16" in both + change else 1e-5)


def test_a_fault_in_the_cache_is_placed_at_its_token_layer_and_line(generate):
    check = generate("sampled", "cache batch port scale")
    assert (check.verdict, check.token, check.tensor) == ("diverged", 2, "blocks.1"), said(check)
    assert (check.origin.module, check.origin.line) == ("blocks.1", line_of("generate.py", "# attention"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("both", "change", "words"),
    [
        ("", "batch counts-padding", "first differ at token 1 of sequence 2"),
        ("bf16", "cache scale", "layers.1 is the first layer"),
        ("sampled", "colder", "draws from another distribution"),
        ("sampled", "batch colder", "draws from another distribution"),
        ("", "sampled", "The logits agree, but for token"),
        ("", "cache shorter", "has 5 tokens, not 6"),
        ("ends", "batch ends-with-any", "has 1 token, not 2"),
        ("", "port eps", "norm is the first layer"),
        ("scores", "batch counts-padding", "outside the padding"),
    ],
)
def test_another_generation_has_diverged(generate, both, change, words):
    check = generate(both, change)
    assert (check.verdict, words in said(check)) == ("diverged", True), said(check)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["batch", "batch cache"])
def test_sequences_may_end_one_by_one_also_with_their_first_token(generate, change):
    check = generate("ends", change)
    assert (check.agrees, "7 generated tokens in 3 sequences" in said(check)) == (True, True), said(check)


@pytest.mark.slow
def test_a_padded_batch_scores_as_single_prompts_do(generate):
    assert generate("scores", "batch").agrees


@pytest.fixture(scope="module")
def pretrained():
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip("transformers")
    try:
        return hub.snapshot_download(
            MODEL, allow_patterns=["config.json", "model.safetensors", "tokenizer*", "*.txt"]
        )
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")


@pytest.mark.slow
@pytest.mark.parametrize("both", ["", "sampled", "bf16", "bf16 sampled"])
def test_a_pretrained_model_under_generate(compare, pretrained, both):
    def run(change):
        return compare(
            f"{pretrained} {both}", f"{pretrained} {both} {change}", math.inf, script="pretrained_generate.py"
        )

    check = run("cache batch" if "sampled" in both else "cache")
    assert (check.agrees, "Covered 12 generated tokens in 2 sequences." in said(check)) == (True, True), said(
        check
    )
    check = run("cache bug")
    assert (check.verdict, check.token, check.tensor) == ("diverged", 2, "transformer.wpe"), said(check)
