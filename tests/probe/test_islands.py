"""The parts that compute a kernel, or stand in for one, each against plain torch."""

import contextlib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import LOOP, SETUP, result, run
from torch.nn import functional

from samestep.probe import stash
from samestep.probe.islands import known
from samestep.probe.islands.calls import Launch
from samestep.probe.islands.kernel import Kernel
from samestep.probe.modes import attention, missing_kernels
from samestep.run.spec import Spec


def numbers(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def launched(function, *args, own):
    kernel = Kernel("it", [own] * sum(torch.is_tensor(each) for each in args))
    outcome, _ = kernel.compute(Launch(function, args, {}, lambda _: contextlib.nullcontext()), False)
    return outcome.finish(outcome.tensors), kernel


@given(st.integers(0, 5), st.integers(1, 3), st.sampled_from([torch.float32, torch.bfloat16]))
def test_a_launch_writes_through_views_and_leaves_the_rest_wide(start, stride, own):
    def doubles(source, target):
        if source.dtype == own:  # For any other dtype it does nothing, without a word.
            target.copy_(2 * source)

    memory = numbers(40)
    expected = memory.clone()
    expected[20 + start :: stride][:4] = 2 * memory[start::stride][:4].to(own).double()
    _, kernel = launched(doubles, memory[start::stride][:4], memory[20 + start :: stride][:4], own=own)
    assert torch.equal(memory, expected)
    assert kernel.bits == (7 if own == torch.bfloat16 else 23)


def test_a_kernel_that_takes_float64_keeps_it_and_draws_once():
    torch.manual_seed(0)
    found, _ = launched(lambda x: x * torch.rand(8), numbers(8), own=torch.float32)
    after = torch.rand(1)
    torch.manual_seed(0)
    assert torch.equal(found, numbers(8) * torch.rand(8))
    assert after == torch.rand(1)


def test_a_quantizer_gets_the_ordinary_runs_values():
    codes, kernel = launched(
        lambda x: (x * 1000).to(torch.int64).to(torch.int8), numbers(64), own=torch.bfloat16
    )
    assert torch.equal(codes, (numbers(64).bfloat16() * 1000).to(torch.int64).to(torch.int8))
    assert kernel.is_quantized


@settings(max_examples=20)
@given(st.integers(1, 200), st.integers(2, 9), st.sampled_from([1, 2]))
def test_attention_in_blocks_is_attention(most, length, repeats):
    three = [
        numbers(2, heads, length, 4, seed=i).requires_grad_() for i, heads in enumerate((2 * repeats, 2, 2))
    ]
    mask = numbers(length, length) > 0

    def hide(scores, start):
        return scores.masked_fill(~mask[start : start + scores.shape[-2]], -torch.inf)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "MOST_SCORES", most)
        found = attention.attend(*three, None, hide)[0]
    expected = functional.scaled_dot_product_attention(*three, mask, enable_gqa=True)
    with_gradients = ([each, *torch.autograd.grad(each.square().sum(), three)] for each in (found, expected))
    torch.testing.assert_close(*with_gradients)


@pytest.mark.parametrize("form", ["apart", "packed", "row"])
def test_flash_attentions_forms_are_among_the_guesses(form):
    packed = numbers(2, 6, 3, 2, 4)
    window = torch.ones(6, 6).tril().triu(-2).bool()
    expected = functional.scaled_dot_product_attention(
        *packed.permute(2, 0, 3, 1, 4), window, scale=0.3
    ).transpose(1, 2)
    tensors = {
        "apart": packed.unbind(2),
        "packed": [packed],
        "row": [*packed.flatten(0, 1).unbind(1), torch.tensor([0, 6, 12], dtype=torch.int32)],
    }[form]
    values, names = [*tensors, 0.0, 0.3, True, 2, 0], []
    for guess in known.guesses(values):
        with contextlib.suppress(RuntimeError, IndexError, ValueError):
            names += [guess.name] * torch.allclose(guess.compute(values).reshape(expected.shape), expected)
    assert names == ["causal attention"]


def test_a_product_in_fp8_has_its_scales():
    left, right = (numbers(*shape).to(torch.float8_e4m3fn) for shape in ((4, 6), (6, 2)))
    rows, whole = numbers(4, 1), torch.tensor(0.5)
    found = missing_kernels.KERNELS["_scaled_mm"](left, right, rows, whole)
    torch.testing.assert_close(found, rows * (left.double() @ right.double()) / 2)


@given(st.lists(st.sampled_from(["whole", "transposed", "strided", "small"]), min_size=1, max_size=4))
def test_what_is_stashed_comes_back_whatever_was_freed_in_between(kinds):
    def made(seed, kind):
        whole = numbers(300, 256, seed=seed)
        return {"whole": whole, "transposed": whole.T, "strided": whole[:, ::2], "small": whole[0]}[kind]

    kept = []
    for i, kind in enumerate(kinds):
        stash.Stashed(made(99, kind))
        kept.append(stash.Stashed(made(i, kind)))
    assert all(torch.equal(kept[i].get(), made(i, kind)) for i, kind in enumerate(kinds))


def wide(folder, script, **spec):
    return result(run(folder, script, spec=Spec(wide=True, **spec), share_import=True, timed=False))


def test_a_lean_run_holds_no_activations_and_has_the_same_numbers(tmp_path):
    many_layers = """
def deep(_, __, hidden):
    hidden = hidden.repeat(1 << 15, 1)
    for _ in range(40):
        hidden = hidden.sin()
    return hidden[:8]
model.register_forward_hook(deep)
x = x[:8]
"""
    usual, lean = (wide(tmp_path, SETUP + many_layers + LOOP, lean=each) for each in (False, True))
    assert lean["weights"] == usual["weights"]
    assert usual["memory"]["resident_bytes"] - lean["memory"]["resident_bytes"] > 30 * 8 << 18


def test_in_float32_autocast_does_nothing_and_still_seems_to_be_on(tmp_path):
    check = """
with torch.autocast("cpu", torch.bfloat16):
    assert (model(x).dtype, torch.get_autocast_dtype("cpu")) == (torch.float32, torch.bfloat16)
assert model.half()(x).dtype == torch.float32
"""
    assert wide(tmp_path, SETUP + check + LOOP, width=32)["double"]["halves"] == 2


def test_an_altered_run_makes_no_cuda_graph(tmp_path):
    check = """
assert torch.cuda.make_graphed_callables(model, (x,)) is model
assert not torch._TorchCompileInductorWrapper("reduce-overhead", None, None).config["triton.cudagraphs"]
"""
    assert wide(tmp_path, SETUP + check + LOOP)["stopped"]


EXTENSION = """
torch::Tensor twice(torch::Tensor x) {
    auto result = torch::empty_like(x);
    for (int i = 0; i < x.numel(); i++) ((float*)result.data_ptr())[i] = 2 * ((float*)x.data_ptr())[i];
    return result;
}
"""


@pytest.mark.slow
def test_an_extensions_function_that_checks_no_dtype_gets_the_ordinary_one(tmp_path):
    script = f"""
from torch.utils.cpp_extension import load_inline
twice = load_inline("twice", {EXTENSION!r}, functions=["twice"]).twice
assert torch.allclose(twice(x), 2 * x)
"""
    dtypes = result(run(tmp_path, SETUP + script + LOOP, spec=Spec(), timeout=900))["dtypes"]
    assert dtypes == {"twice.twice/1": ["float32"]}
    assert wide(tmp_path, SETUP + script + LOOP, dtypes=(*dtypes.items(),))["double"]["kernels"][0][
        "has_floor"
    ]
