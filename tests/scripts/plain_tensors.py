"""A model that is no Module, and is updated by hand."""

import sys

import torch

torch.manual_seed(0)
x, weight = torch.randn(64, 4), torch.zeros(4, requires_grad=True)
y = x[:, 0].sin()
for _ in range(20):
    [gradient] = torch.autograd.grad((x[:48] @ weight - y[:48]).square().mean(), weight)
    weight.data -= 0.1 * gradient
rows = slice(48) if "on-training-set" in sys.argv else slice(48, None)
if "no-validation" not in sys.argv:
    print(f"val loss {(x[rows] @ weight - y[rows]).square().mean():.4f}")
