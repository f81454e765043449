"""600 steps that seem too slow to compute, with one long row. Words choose its changes."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

on = set(sys.argv[1:]).__contains__
LONG_ROW, USUAL, clock, lead = 4 * 149 + 3, 6, time.monotonic, [0.0]
time.monotonic = lambda: clock() + lead[0]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head, self.reach = nn.Embedding(12, 8), nn.Linear(8, 12), USUAL
        self.register_buffer("calls", torch.zeros((), dtype=torch.long))

    def forward(self, tokens):
        lead[0] += 0.25 * len(tokens)
        self.reach = max(self.reach, tokens.size(1)) if on("stays") else tokens.size(1)
        self.calls += self.training
        gain = 1.1 if on("late-gain") and self.calls > 400 else 1.0
        return self.head(self.embed(tokens) * (gain * USUAL / self.reach))  # the gain


class Adam(torch.optim.Optimizer):
    def __init__(self, weights):
        super().__init__(weights, {"lr": 0.01})
        self.powers = iter(0.99**t for t in range(1, 10**6))

    @torch.no_grad()
    def step(self):
        power = next(self.powers)
        for weight in (each for each in self.param_groups[0]["params"] if each.grad is not None):
            state = self.state[weight]
            if not state:
                state["squares"] = torch.zeros_like(weight)
                if not on("no-count"):
                    state["step"] = torch.zeros(
                        (), dtype=torch.bfloat16 if on("half-count") else torch.float32
                    )
            if not on("no-count"):
                power = 0.99 ** state["step"].add_(1).item()
            state["squares"].lerp_(weight.grad.square(), 0.01)
            weight.addcdiv_(
                weight.grad, (state["squares"] / (1 - power)).sqrt() + 1e-3, value=-self.param_groups[0]["lr"]
            )


def collate(rows):
    width = max(map(len, rows))
    tokens = torch.tensor([row + [0] * (width - len(row)) for row in rows])
    labels = torch.where(tokens > 0, tokens % 11 + 1, -100)
    if on("drops-label") and width > USUAL:
        labels[:, -1] = -100
    return {"tokens": tokens, "labels": labels}


def loss_of(batch):
    return F.cross_entropy(model(batch["tokens"]).flatten(0, 1), batch["labels"].flatten())


def clip():
    if on("clips-by-hand"):
        norm = torch.stack([each.grad.norm() for each in model.parameters()]).norm()
        for each in model.parameters():
            each.grad *= min(1, 50 / (norm.item() + 1e-6))
    elif not on("no-clipping"):
        nn.utils.clip_grad_norm_(model.parameters(), 70 if on("clips-later") else 50)


torch.manual_seed(0)
rows, model = torch.randint(1, 12, (800, USUAL)).tolist(), Model()
rows[LONG_ROW] += [3, 4]
optimizer, step, parts = Adam(model.parameters()), 0, 2 if on("halves") else 1
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max" if on("plateau-max") else "min", 0.5, 9)
for _ in range(3):
    for number, batch in enumerate(DataLoader(rows[:], 4 // parts, collate_fn=collate), 1):
        loss = loss_of(batch)
        if on("guard") and loss > 12:
            continue
        (loss / parts).backward()
        if number % parts:
            continue
        clip()
        optimizer.step()
        if not (on("leaks") and step == 332):
            optimizer.zero_grad(set_to_none=not on("zeroes-in-place"))
        step += 1
        if on("plateau") and step > 256:
            plateau.step(loss.item())
weights = model.state_dict()
weights["head.weight"] = weights["head.weight"].flip(0) if on("export-flipped") else weights["head.weight"]
torch.save(weights, "export.pt")
