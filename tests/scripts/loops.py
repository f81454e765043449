"""One classifier, in loops that do without torch.optim or backward(), or use them in unusual ways.

These are all SGD with momentum: no switch, by-hand, autograd-grad (alone, or with by-hand for no
optimizer) and func. lbfgs, muon and lion each train differently. Any of them takes accumulate, which is
harmless, and the bugs rate-bug and backward-bug.
"""

import sys

import torch
from torch import nn
from torch.nn import functional as F

on = set(sys.argv[1:]).__contains__
STEPS, MOMENTUM, DECAY, MAX_NORM = 16, 0.9, 1e-2, 1.0


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Linear(12, 24), nn.LayerNorm(24)
        self.up, self.down, self.head = nn.Linear(24, 32), nn.Linear(32, 24), nn.Linear(24, 5)
        self.lstm = nn.LSTM(24, 24) if on("recurrent") else None

    def forward(self, x):
        x = self.stem(x)
        if self.lstm:
            parts = x.expand(3, -1, -1).chunk(2 if on("halves") else 1, dim=1)
            x = torch.cat([self.lstm(part)[0][-1] for part in parts])
        hidden = F.gelu(self.up(self.norm(x)))
        if on("backward-bug"):
            hidden = hidden.detach() + (hidden - hidden.detach()) * 1.5
        return self.head(x + self.down(hidden))


class Lion(torch.optim.Optimizer):
    def __init__(self, params, lr, betas=(0.9, 0.99), weight_decay=0.0):
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for p in group["params"]:
                if not self.state[p]:
                    self.state[p]["exp_avg"] = torch.zeros_like(p)
                average = self.state[p]["exp_avg"]
                p.mul_(1 - group["lr"] * group["weight_decay"])
                p.add_((average * beta1 + p.grad * (1 - beta1)).sign_(), alpha=-group["lr"])
                average.mul_(beta2).add_(p.grad, alpha=1 - beta2)


class Hybrid(torch.optim.Optimizer):
    """Muon for the matrices and AdamW for the rest, behind one optimizer."""

    def __init__(self, params, lr):
        self.inner = [
            torch.optim.Muon([p for p in params if p.ndim == 2], lr, weight_decay=DECAY),
            torch.optim.AdamW([p for p in params if p.ndim != 2], lr, weight_decay=0.0),
        ]
        super().__init__([group for inner in self.inner for group in inner.param_groups], {})

    def step(self):
        for inner in self.inner:
            inner.step()


torch.manual_seed(0)
net, teacher = Net(), torch.randn(12, 5)
weights = list(net.parameters())
rate = 0.5 if on("lbfgs") else 0.02 if on("muon") else 0.003 if on("lion") else 0.1
rate *= 1.01 if on("rate-bug") else 1
parts = 2 if on("accumulate") else 1

optimizer = None
if on("lbfgs"):
    optimizer = torch.optim.LBFGS(weights, rate, max_iter=3, history_size=5)
elif on("muon"):
    optimizer = Hybrid(weights, rate)
elif on("lion"):
    optimizer = Lion(weights, rate, weight_decay=DECAY)
elif not on("by-hand") and not on("func"):
    optimizer = torch.optim.SGD(weights, rate, MOMENTUM, weight_decay=DECAY)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95) if optimizer else None
params = {name: weight.detach() for name, weight in net.named_parameters()}
velocities = {name: torch.zeros_like(weight) for name, weight in params.items()}


def micro_batches():
    return zip(inputs.chunk(parts), labels.chunk(parts), strict=True)


def clipped(gradients):
    norm = torch.stack([gradient.norm() for gradient in gradients]).norm()
    return [gradient * (MAX_NORM / (norm + 1e-6)).clamp(max=1) for gradient in gradients]


def closure():
    net.zero_grad()
    total = 0.0
    for x, y in micro_batches():
        loss = F.cross_entropy(net(x), y) / parts
        loss.backward()
        total += loss.item()
    return total


def by_autograd_grad():
    total, sums = 0.0, [torch.zeros_like(weight) for weight in weights]
    for x, y in micro_batches():
        loss = F.cross_entropy(net(x), y) / parts
        torch._foreach_add_(sums, torch.autograd.grad(loss, weights))
        total += loss.item()
    return total, clipped(sums)


def functional_loss(params, x, y):
    return F.cross_entropy(torch.func.functional_call(net, params, (x,)), y) / parts


def functional_step(params, velocities, rate):
    results = [torch.func.grad_and_value(functional_loss)(params, x, y) for x, y in micro_batches()]
    gradients = clipped([sum(each[name] for each, _ in results) for name in params])
    velocities = {
        name: MOMENTUM * velocities[name] + gradient + DECAY * params[name]
        for name, gradient in zip(params, gradients, strict=True)
    }
    params = {name: params[name] - rate * velocities[name] for name in params}
    return params, velocities, sum(loss.item() for _, loss in results)


for step in range(STEPS):
    if step == 0 or not on("lbfgs"):  # L-BFGS wants the whole data set each time.
        inputs = torch.randn(256 if on("lbfgs") else 32, 12)
        labels = (inputs @ teacher + torch.randn(len(inputs), 5)).argmax(1)
    if on("func"):
        params, velocities, loss = functional_step(params, velocities, rate)
    elif on("lbfgs"):
        loss = optimizer.step(closure)
    else:
        if on("autograd-grad"):
            loss, gradients = by_autograd_grad()
        else:
            loss = closure()
            nn.utils.clip_grad_norm_(weights, MAX_NORM)
            gradients = [p.grad for p in weights]
        if optimizer:
            for p, gradient in zip(weights, gradients, strict=True):
                p.grad = gradient
            optimizer.step()
        else:
            for p, gradient, velocity in zip(weights, gradients, velocities.values(), strict=True):
                velocity.mul_(MOMENTUM).add_(gradient).add_(p.data, alpha=DECAY)
                p.data.add_(velocity, alpha=-rate)
    if scheduler:
        scheduler.step()
    else:
        rate *= 0.95
    print(f"step {step}: loss {loss}")
