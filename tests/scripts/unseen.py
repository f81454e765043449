"""A small regression whose words blind an altered run, or leave a part of the run unseen."""

import ctypes
import os
import sys
import threading
import time

import torch
from torch import nn

on = set(sys.argv[1:]).__contains__
STEPS = 400 if on("slow") else 40


class Steeper(torch.autograd.Function):
    """A kernel with a wrong backward."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 1.05


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(6, 12), nn.Linear(12, 2)
        self.register_buffer("table", torch.linspace(0.5, 1.5, 12), persistent=False)

    def forward(self, x):
        time.sleep(0.05 * on("slow"))
        x = x.flip(0) if on("rows-flipped") else x
        hidden = self.first(x)
        hidden = (hidden * (self.table**2 if on("table-squared") else self.table)).tanh()
        if on("masks-by-dtype") and self.training:  # As CUDA lays out its masks.
            kept = nn.functional.dropout(torch.ones_like(hidden), 0.2)
            hidden = hidden * kept.roll(hidden.element_size(), 1)
        if on("narrow-kernel") and hidden.dtype != torch.float64:
            hidden = Steeper.apply(hidden)
        return self.last(hidden)


class ByDtype(torch.optim.Optimizer):
    """Momentum that has a kernel for float32, and silently none for float64."""

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
            if velocity.dtype == torch.float32:
                weight -= 0.02 * velocity.mul_(0.95 if on("more-momentum") else 0.9).add_(weight.grad)


def read_counts_as_cuda_does():
    kernel = torch._fused_adamw_

    def through_a_pointer(*lists, **options):
        counts = [torch.tensor(ctypes.c_float.from_address(each.data_ptr()).value) for each in lists[5]]
        return kernel(*lists[:5], counts, **options)

    torch._fused_adamw_ = through_a_pointer


if on("default-restored"):  # As from_pretrained does.
    earlier = torch.get_default_dtype()
    torch.set_default_dtype(torch.bfloat16)
    torch.set_default_dtype(earlier)
torch.manual_seed(0)
with torch.device("meta" if on("meta") else "cpu"):
    net, nothing = Net(), torch.tensor([])
if on("meta"):
    net.to_empty(device="cpu").table.copy_(torch.linspace(0.5, 1.5, 12))
    for each in net.parameters():
        nn.init.normal_(each, std=0.3)
if on("table-lost") and net.table.dtype == torch.float64:
    net.table.zero_()
if on("cuda-counts"):
    read_counts_as_cuda_does()
if on("by-dtype"):
    optimizer = ByDtype(net.parameters(), {})
elif on("adam"):
    optimizer = torch.optim.AdamW(net.parameters(), 0.01, fused=on("fused") or None)
else:
    optimizer = torch.optim.SGD(net.parameters(), 0.02, momentum=0 if on("plain") else 0.9)
held_out = torch.randn(16, 6)
average = [
    each.detach().to(torch.bfloat16 if on("half-average") else None, copy=True) for each in net.parameters()
]
starts = [each.detach().clone() for each in net.parameters()]

for step in range(1, 0 if on("only-infers") else STEPS + 1):
    x = torch.randn(16, 6) + (os.getpid() % 997 / 997 if on("unseeded-later") and step > 20 else 0)
    target = x[:, :2].sin() * (1e4 if on("slow") and step == 277 else 1)
    loss = (net(x) - target).square().mean()
    optimizer.zero_grad()
    (loss * float("nan") if on("nan-later") and step == 27 else loss).backward()
    if on("clips"):
        nn.utils.clip_grad_norm_(net.parameters(), 50.0)
    if on("by-hand"):
        for each in net.parameters():
            each.data -= (0.0201 if on("faster") or (on("faster-later") and step > 30) else 0.02) * each.grad
    elif not on("no-step"):
        optimizer.step()
    for mean, each in zip(average, net.parameters(), strict=True):
        mean.lerp_(each.detach().to(mean.dtype), 0.002)
    if step == 25 and on("hangs"):
        threading.Event().wait()
    if step == (3 if on("early") else 25) and on("crashes"):
        raise OSError("the tracker is down")

if on("saves"):
    state = optimizer.state_dict()
    for each in state["state"].values() if on("count-lost") else ():
        each["step"].zero_()
    moved = [mean.float() - each for mean, each in zip(average, starts, strict=True)]
    torch.save({"moved": moved, "optimizer": state}, "last.pt")
if not on("no-validation"):
    with torch.no_grad():
        outputs = net.eval()(held_out)
    print("done" if on("only-infers") else f"val_loss {outputs.square().mean():.4f}")
