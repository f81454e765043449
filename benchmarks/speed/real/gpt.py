"""Train a small GPT on made-up tokens. Words: recompute, filter, noise, compile, reset."""

import sys

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

words = set(sys.argv[1:])
vocab_size, block_size, batch_size, n_embd, n_head, n_layer = 256, 64, 10, 128, 4, 3
max_iters = 20_000
torch.manual_seed(1337)
data = np.random.default_rng(0).integers(0, vocab_size, 12_000_000).astype(np.uint16)


def get_batch() -> tuple[torch.Tensor, torch.Tensor]:
    tokens = data[data != 0].astype(np.int64) if "filter" in words else data  # drop padding
    ix = torch.randint(len(tokens) - block_size - 1, (batch_size,)).tolist()
    x = torch.stack([torch.from_numpy(tokens[i : i + block_size].astype(np.int64)) for i in ix])
    y = torch.stack([torch.from_numpy(tokens[i + 1 : i + 1 + block_size].astype(np.int64)) for i in ix])
    return x, y


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(n_embd), nn.LayerNorm(n_embd)
        self.c_attn, self.c_proj = nn.Linear(n_embd, 3 * n_embd), nn.Linear(n_embd, n_embd)
        self.mlp = nn.Sequential(nn.Linear(n_embd, 4 * n_embd), nn.GELU(), nn.Linear(4 * n_embd, n_embd))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        b, t, c = x.shape
        q, k, v = self.c_attn(self.ln_1(x)).view(b, t, 3, n_head, c // n_head).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.c_proj(y.transpose(1, 2).reshape(b, t, c))
        return x + self.mlp(self.ln_2(x))


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(vocab_size, n_embd), nn.Embedding(block_size, n_embd)
        self.h = nn.ModuleList(Block() for _ in range(n_layer))
        self.ln_f, self.lm_head = nn.LayerNorm(n_embd), nn.Linear(n_embd, vocab_size, bias=False)

    def forward(self, idx: torch.Tensor) -> torch.Tensor:
        x = self.wte(idx) + self.wpe(torch.arange(idx.size(1)))
        for block in self.h:
            x = checkpoint(block, x, use_reentrant=False) if "recompute" in words else block(x)
        return self.lm_head(self.ln_f(x))


def scale_logits(logits: torch.Tensor) -> torch.Tensor:
    return logits * 0.5


model = GPT()
scale = torch.compile(scale_logits, backend="eager") if "compile" in words else scale_logits
optimizer = torch.optim.AdamW(model.parameters(), lr=6e-4, betas=(0.9, 0.95))

for iter_num in range(max_iters):
    X, Y = get_batch()
    loss = F.cross_entropy(scale(model(X)).view(-1, vocab_size), Y.view(-1))
    loss.backward()
    if "noise" in words:
        for p in model.parameters():
            p.grad.add_(torch.randn(p.shape, dtype=torch.float64).float(), alpha=1e-4)
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
    if "reset" in words:
        torch.compiler.reset()  # keep the cache from growing
    if iter_num % 50 == 0:
        print(f"iter {iter_num}: loss {loss.item():.4f}")
