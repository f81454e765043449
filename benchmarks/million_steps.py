"""A small model that takes as many steps as it is told, with a cheap loader. See following.py."""

import math
import sys

import torch
from torch import nn
from torch.nn import functional as F

STEPS, BATCH, VALIDATE_EVERY = int(sys.argv[1]), 8, 10_000

torch.manual_seed(0)
tokens = torch.randint(32, (8192, 16))
batches = [*zip(tokens.split(BATCH), (tokens.sum(1) % 4).split(BATCH), strict=True)]
model = nn.Sequential(nn.Embedding(32, 8), nn.Flatten(), nn.Linear(128, 32), nn.GELU(), nn.Linear(32, 4))
optimizer = torch.optim.AdamW(model.parameters())
for step in range(STEPS):
    inputs, labels = batches[step % len(batches)]
    optimizer.param_groups[0]["lr"] = 5e-4 * (1 + math.cos(math.pi * step / STEPS))
    loss = F.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if not (step + 1) % VALIDATE_EVERY:
        with torch.no_grad():
            print(f"step {step + 1} val_loss {F.cross_entropy(model(batches[0][0]), batches[0][1]):.4f}")
