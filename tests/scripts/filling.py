"""A transformer in mixed precision on a device that it fills.

    python filling.py [width=N] [layers=N] [length=N] [cap=MB] [fused] [split] [BUG]

Beyond `cap`, memory cannot be allocated. The bugs are gelu, beta and decay. It prints what it has needed.
"""

import re
import resource
import sys
import threading
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

words = dict((*each.split("="), 1)[:2] for each in sys.argv[1:])
WIDTH, LAYERS, LENGTH = (int(words.get(*each)) for each in (("width", 512), ("layers", 8), ("length", 4)))
WORDS, BATCH = 8 * WIDTH, 2


def megabytes(name):
    return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def watch():
    while True:
        peak[0] = max(peak[0], megabytes("VmData"))
        time.sleep(0.002)


peak = [0]
if "cap" in words:
    resource.setrlimit(resource.RLIMIT_DATA, (int(words["cap"]) << 20,) * 2)
else:
    threading.Thread(target=watch, daemon=True).start()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        parts = (each.unflatten(-1, (8, -1)).transpose(1, 2) for each in self.qkv(self.first(x)).chunk(3, -1))
        mixed = functional.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(
            functional.gelu(self.up(self.second(x)), approximate="tanh" if "gelu" in words else "none")
        )


torch.manual_seed(0)
blocks = (Block() for _ in range(LAYERS))
model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS))
settings = {
    "betas": (0.88 if "beta" in words else 0.9, 0.999),
    "weight_decay": 0.2 if "decay" in words else 0.1,
}
optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused="fused" in words, **settings)
for _ in range(6):
    tokens = torch.randint(3, (BATCH, LENGTH + 1)).cumsum(1)
    for part in (parts := tokens.chunk(2 if "split" in words else 1)):
        with torch.autocast("cpu", torch.bfloat16):
            loss = functional.cross_entropy(model(part[:, :-1]).flatten(0, 1), part[:, 1:].flatten())
        (loss / len(parts)).backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"needed {peak[0]} MB, resident {megabytes('VmHWM')} MB")
