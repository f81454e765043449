"""Fits readings that are sometimes missing or far off, with an optimizer of its own and no DataLoader."""

import argparse
import math

import torch
from torch import nn
from torch.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int)
parser.add_argument("--loss", default="huber")
args = parser.parse_args()
FEATURES, BATCH = 6, 8


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(FEATURES, 12), nn.Linear(12, 1)
        self.missing = nn.Parameter(torch.randn(FEATURES))
        self.gain = 1.0

    def forward(self, readings):
        if readings.isnan().any():
            known = readings.nan_to_num(0.0)
            guess = self.missing + 0.5 * known.mean(1, keepdim=True)
            readings = torch.where(readings.isnan(), guess, known)
        if readings.abs().max() > 10:
            excess = (readings.abs() - 4).clamp(min=0)
            readings = readings.clamp(-4, 4) + 0.25 * readings.sign() * excess.log1p()
        return self.gain * self.last(self.first(readings).tanh())[:, 0]


class Momentum(torch.optim.Optimizer):
    def __init__(self, weights):
        super().__init__(weights, {"lr": 0.01, "beta": 0.9})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                state = self.state[weight]
                if not state:
                    state.update(step=0, mean=torch.zeros_like(weight))
                state["step"] += 1
                beta = group["beta"]
                if state["step"] > 400:
                    beta = min(0.98, beta + (state["step"] - 400) * 1e-4)
                    weight.mul_(1 - group["lr"] * 0.05)
                state["mean"].lerp_(weight.grad, 1 - beta)
                if state["step"] % 500 == 0:
                    state["mean"].mul_(0.5)
                weight.add_(state["mean"], alpha=-group["lr"])


def rate(step):
    if step < 20:
        return (step + 1) / 20
    if step < args.steps * 0.6:
        return 1.0
    left = 1 - (step - args.steps * 0.6) / (args.steps * 0.4)
    return 0.1 + 0.9 * math.sqrt(left)


def batch(step):
    readings = torch.randn(BATCH, FEATURES)
    targets = (readings[:, :3].sum(1) * 0.5).sin()
    if step % 331 == 330:
        readings[step % BATCH, 1] = torch.nan
    if step % 419 == 418:
        readings[2] = readings[2] * 30
    if step > 800:
        other = readings.roll(1, 0), targets.roll(1, 0)
        readings, targets = 0.8 * readings + 0.2 * other[0], 0.8 * targets + 0.2 * other[1]
    return readings, targets


torch.manual_seed(1)
model, held_out = Model(), batch(0)
optimizer, average = Momentum(model.parameters()), None
for step in range(args.steps):
    optimizer.param_groups[0]["lr"] = 0.03 * rate(step)
    readings, targets = batch(step)
    guesses = model(readings)
    loss = F.huber_loss(guesses, targets) if args.loss == "huber" else (guesses - targets).square().mean()
    if step >= 600:
        loss = loss + 0.01 * model.last.weight.abs().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == 900:
        model.gain = 1.1
        average = torch.optim.swa_utils.AveragedModel(model)
    if average and step % 10 == 0:
        average.update_parameters(model)
    if step % 300 == 299:
        with torch.no_grad():
            errors = (average or model)(held_out[0]) - held_out[1]
        print(f"step {step + 1} val_error {errors.abs().mean():.5f}")
torch.save({"model": model.state_dict(), "average": average.module.state_dict()}, "last.pt")
