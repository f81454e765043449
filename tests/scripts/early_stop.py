"""Its loss falls for all 600 steps, so it stops early only if steps are skipped."""

import sys
import time

import torch


class Slow(torch.nn.Linear):
    def forward(self, inputs):
        time.sleep(0.2 if "slow" in sys.argv else 0.012)
        return super().forward(inputs)


torch.manual_seed(0)
model, inputs, best, waited = Slow(4, 1), torch.randn(8, 4), float("inf"), 0
optimizer = torch.optim.SGD(model.parameters(), 0.001)
for step in range(1, 601):
    optimizer.param_groups[0]["lr"] = 0.002 if "late-fault" in sys.argv and step > 500 else 0.001
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()
    if step % 10 == 0:
        with torch.no_grad():
            loss = model.eval()(inputs).square().mean().item()
        model.train()
        best, waited = min(best, loss), 0 if loss < best else waited + 1
        if waited == 3:
            break
