"""A small model in bf16 whose kernels behave as a GPU's do: they refuse float64, or read it as garbage.

    python opaque.py WORD...

Kernels whose mathematics is known: flash (half only), norm (up to float32).
Others, all for one activation: half, single, raw (bf16 through a pointer), backward (only that refuses),
raw-cast, operator (a custom one), triton.
`sgd` updates by a custom operator that ignores float64. `fp8` rounds a layer. `drop` draws in a kernel.
Harmless: split, recompute, accumulate, compile. Bugs are in BUGS.
"""

import ctypes
import os
import sys

os.environ["TRITON_INTERPRET"] = "1"
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

words = set(sys.argv[1:])
BUGS = {
    "gelu",
    "mlp-gradient",
    "rate",
    "scale",
    "dk",
    "bend",
    "slope",
    "bf16-only",
    "late",
    "late-dk",
    "in-validation",
}
WIDTH, HEADS, LENGTH, WORDS = 32, 2, 16, 64
HALF = (torch.bfloat16, torch.float16)
step = 0


def read(tensor, allowed=HALF):
    if tensor.dtype not in allowed:
        raise RuntimeError(f"no kernel for {tensor.dtype}")
    if words & {"raw", "raw-cast"}:
        tensor = tensor.contiguous()
        memory = (ctypes.c_uint16 * tensor.numel()).from_address(tensor.data_ptr())
        return (np.array(memory, np.uint32) << 16).view(np.float32).reshape(tensor.shape)
    return np.array(tensor.tolist(), np.float32)


def written(array, like):
    return torch.tensor(array.tolist(), dtype=like.dtype)


def shares(query, key):
    scale = np.float32((query.shape[-1] + ("scale" in words)) ** -0.5)
    scores = np.where(np.tri(LENGTH, dtype=bool), query @ key.swapaxes(-1, -2) * scale, np.float32("-inf"))
    found = np.exp(scores - scores.max(-1, keepdims=True))
    return found / found.sum(-1, keepdims=True), scale


class Flash(torch.autograd.Function):
    @staticmethod
    def forward(context, query, key, value):
        context.save_for_backward(query, key, value)
        is_off = ("bf16-only" in words and query.dtype == torch.bfloat16) or ("late" in words and step >= 11)
        return written(shares(read(query), read(key))[0] @ read(value) * (1 + 0.03 * is_off), query)

    @staticmethod
    def backward(context, gradient):
        query, key, value, given = map(read, (*context.saved_tensors, gradient))
        weights, scale = shares(query, key)
        spread = given @ value.swapaxes(-1, -2)
        scores = weights * (spread - (spread * weights).sum(-1, keepdims=True)) * scale
        of_key = (
            scores.swapaxes(-1, -2)
            @ query
            * (0.99 if "dk" in words or ("late-dk" in words and step >= 5) else 1)
        )
        return tuple(
            written(each, gradient) for each in (scores @ key, of_key, weights.swapaxes(-1, -2) @ given)
        )


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, epsilon):
        own = read(x, [torch.float32])
        context.factor = 1 / np.sqrt((own * own).mean(-1, keepdims=True) + np.float32(epsilon))
        context.result = own * context.factor
        return written(context.result, x)

    @staticmethod
    def backward(context, gradient):
        given, result = read(gradient, [torch.float32]), context.result
        return written(
            context.factor * (given - result * (given * result).mean(-1, keepdims=True)), gradient
        ), None


BEND = 1.1 if "bend" in words else 1.0
TAKEN = {"half": HALF, "single": (*HALF, torch.float32), "backward": (*HALF, torch.float32)}
TAKEN = next((each for word, each in TAKEN.items() if word in words), (*HALF, torch.float32, torch.float64))


def wave(x, library=torch):
    return x + library.sin(BEND * x) / 2


def slope(x, library=torch):
    return (1 + BEND * library.cos(BEND * x) / 2) * (1.02 if "slope" in words else 1)


class Wave(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        if "triton" in words:
            wave_kernel[(1,)](x.contiguous(), result := torch.empty_like(x), x.numel(), BEND, 4096)
            return result
        return wave(x) if "backward" in words else written(wave(read(x, TAKEN), np), x)

    @staticmethod
    def backward(context, gradient):
        [x] = context.saved_tensors
        return written(read(gradient, TAKEN) * slope(read(x, TAKEN), np), x)


if "triton" in words:
    import triton
    import triton.language as tl

    @triton.jit
    def wave_kernel(given, result, count, bend: tl.constexpr, block: tl.constexpr):
        places = tl.arange(0, block)
        x = tl.load(given + places, mask=places < count).to(tl.float32)
        tl.store(result + places, x + tl.sin(bend * x) / 2, mask=places < count)


if "operator" in words:

    @torch.library.custom_op("kernels::wave", mutates_args=())
    def wave_operator(x: torch.Tensor) -> torch.Tensor:
        return written(wave(read(x, (*HALF, torch.float32)), np), x)

    wave_operator.register_fake(torch.empty_like)
    wave_operator.register_autograd(
        lambda context, gradient: gradient * slope(context.saved_tensors[0]),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )

if "sgd" in words:

    @torch.library.custom_op("kernels::sgd", mutates_args=("weight",))
    def sgd(weight: torch.Tensor, gradient: torch.Tensor, rate: float) -> None:
        if weight.dtype == torch.float32:
            weight.numpy()[:] -= np.float32(rate) * gradient.numpy()


class Descent(torch.optim.Optimizer):
    def step(self):
        for weight in self.param_groups[0]["params"]:
            sgd(weight.data, weight.grad, self.param_groups[0]["lr"])


class Drop(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mask = torch.rand(x.shape).numpy() > 0.1
        return written(read(x) * context.mask, x)

    @staticmethod
    def backward(context, gradient):
        return written(read(gradient) * context.mask, gradient)


def activation(x):
    x = Drop.apply(x) if "drop" in words else x
    x = x * 1.02 if "in-validation" in words and not model.training else x
    if "operator" in words:
        return wave_operator(x)
    if words & {"half", "single", "raw", "backward", "triton"}:
        return Wave.apply(x)
    if "raw-cast" in words:
        return Wave.apply(x.bfloat16()).float()
    return wave(x)


def norm(x):
    return (
        Norm.apply(x, 1e-6) if "norm" in words else x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
    )


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.qkv = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out, self.inner, self.up = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.down, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WORDS)

    def block(self, x):
        if "split" in words:
            parts = [functional.linear(norm(x), weight) for weight in self.qkv.weight.chunk(3)]
        else:
            parts = self.qkv(norm(x)).chunk(3, -1)
        parts = [each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in parts]
        mixed = (
            Flash.apply(*parts)
            if "flash" in words
            else functional.scaled_dot_product_attention(*parts, is_causal=True)
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        hidden = self.up(activation(self.inner(norm(x))))
        hidden = functional.gelu(hidden, approximate="tanh" if "gelu" in words else "none")
        if "mlp-gradient" in words:
            hidden = 0.998 * hidden + 0.002 * hidden.detach()
        if "fp8" in words:
            hidden = hidden + (hidden.to(torch.float8_e4m3fn).to(hidden.dtype) - hidden).detach()
        return x + self.down(hidden)

    def forward(self, tokens):
        x = self.words(tokens)
        return self.head(
            checkpoint(self.block, x, use_reentrant=False) if "recompute" in words else self.block(x)
        )


torch.manual_seed(0)
model = Model()
rate = 1.002 if "rate" in words else 1
if "sgd" in words:
    optimizer = Descent(model.parameters(), {"lr": 0.1 * rate})
elif "plain-sgd" in words:
    optimizer = torch.optim.SGD(model.parameters(), 0.1 * rate)
else:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3 * rate)
for kernel in (Flash, Norm, Wave) if "compile" in words else ():
    kernel.forward = staticmethod(torch.compiler.disable(kernel.forward))
run = torch.compile(model, backend="aot_eager") if "compile" in words else model
for step in range(16):  # noqa: B007
    tokens = torch.randint(3, (4, LENGTH + 1)).cumsum(1) % WORDS
    parts = tokens.chunk(2 if "accumulate" in words else 1)
    for part in parts:
        with torch.autocast("cpu", torch.bfloat16, enabled="fp32" not in words):
            logits = run(part[:, :-1])
        (
            functional.cross_entropy(logits.float().flatten(0, 1), part[:, 1:].flatten()) / len(parts)
        ).backward()
    optimizer.step()
    optimizer.zero_grad()
with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled="fp32" not in words):
    model.eval()(tokens[:, :-1])
