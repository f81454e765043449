"""A transformer in bf16 with what people use on a GPU. Without one, it runs on CPU as far as it can.

    python on_card.py WORD...

Harmless: fused, flash, triton, flex, graphed, compile. Bugs: gelu, slope (in triton), window (in flex), late.
`dropout` adds that. `resume` goes on from its checkpoint, `forgets` without the optimizer's state.
`large` makes memory matter, and `cap=BYTES` limits it.
"""

import contextlib
import os
import sys

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

words = dict((*each.split("="), 1)[:2] for each in sys.argv[1:])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH, LENGTH, STEPS = (1024, 512, 8) if "large" in words else (32, 128 if DEVICE == "cuda" else 8, 60)
if "cap" in words:
    torch.cuda.set_per_process_memory_fraction(int(words["cap"]) / torch.cuda.mem_get_info()[1])

if "triton" in words:
    import triton
    import triton.language as tl

    @triton.jit
    def wave_kernel(given, result, count, is_slope: tl.constexpr, block: tl.constexpr):
        places = tl.program_id(0) * block + tl.arange(0, block)
        x = tl.load(given + places, mask=places < count).to(tl.float32)
        tl.store(result + places, 1 + tl.cos(x) / 2 if is_slope else x + tl.sin(x) / 2, mask=places < count)

    def launched(x, is_slope):
        result = torch.empty_like(x := x.contiguous(), dtype=torch.float32)
        wave_kernel[(triton.cdiv(x.numel(), 1024),)](x, result, x.numel(), is_slope, 1024)
        return result

    class Wave(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return launched(x, False).to(x.dtype)

        @staticmethod
        def backward(context, gradient):
            slope = launched(*context.saved_tensors, True) * (1.002 if "slope" in words else 1)
            return (gradient * slope).to(gradient.dtype)


if "flex" in words:
    from torch.nn.attention import flex_attention as flex

    window = LENGTH // 2 if "window" in words else LENGTH
    mask = flex.create_block_mask(
        lambda b, h, q, k: (q >= k) & (q - k < window), None, None, LENGTH, LENGTH, DEVICE
    )
    attend = torch.compile(flex.flex_attention) if DEVICE == "cuda" else flex.flex_attention
    flex._validate_device = lambda *_: None  # torch allows its backward only on a GPU.


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.dropout = nn.Dropout(0.1 * ("dropout" in words))

    def forward(self, x):
        parts = [
            each.unflatten(-1, (max(2, WIDTH // 64), -1)).transpose(1, 2)
            for each in self.qkv(self.norm(x)).chunk(3, -1)
        ]
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION) if "flash" in words else contextlib.nullcontext():
            if "flex" in words:
                mixed = attend(*parts, block_mask=mask)
            else:
                mixed = functional.scaled_dot_product_attention(*parts, is_causal=True)
        hidden = self.up(mixed.transpose(1, 2).flatten(2))
        hidden = Wave.apply(hidden) if "triton" in words else hidden + hidden.sin() / 2
        hidden = functional.gelu(hidden, approximate="tanh" if "gelu" in words else "none")
        return x + self.dropout(self.down(hidden))


torch.manual_seed(0)
blocks = (Block() for _ in range(8 if "large" in words else 1))
model = nn.Sequential(nn.Embedding(64, WIDTH), *blocks, nn.Linear(WIDTH, 64)).to(DEVICE)
optimizer, first = torch.optim.AdamW(model.parameters(), 1e-3, fused="fused" in words), 0
if "resume" in words and os.path.exists("last.pt"):
    first, weights, state = torch.load("last.pt")
    model.load_state_dict(weights)
    if "forgets" not in words:
        optimizer.load_state_dict(state)


def mixed_precision():
    return torch.autocast(DEVICE, torch.bfloat16, cache_enabled=False)


run = torch.compile(model, mode="reduce-overhead") if "compile" in words else model
if "graphed" in words:
    with mixed_precision():
        run = torch.cuda.make_graphed_callables(
            model, (torch.zeros(4, LENGTH, dtype=torch.long, device=DEVICE),)
        )
for step in range(first, STEPS):
    tokens = (
        torch.randint(3, (4, LENGTH + 1), generator=torch.Generator().manual_seed(step)).cumsum(1).to(DEVICE)
        % 64
    )
    with mixed_precision():
        logits = run(tokens[:, :-1])
    smoothing = 0.1 * ("late" in words and step >= 40)
    functional.cross_entropy(
        logits.float().flatten(0, 1), tokens[:, 1:].flatten(), label_smoothing=smoothing
    ).backward()
    optimizer.step()
    optimizer.zero_grad()
    if step == 29:
        torch.save((step + 1, model.state_dict(), optimizer.state_dict()), "last.pt")
print(torch.cuda.max_memory_reserved() if DEVICE == "cuda" else 0)
