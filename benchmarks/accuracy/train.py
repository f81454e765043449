"""Trains the model that is named first, with the changes that follow. cases.py lists them."""

import contextlib
import os
import sys
from typing import Any

import data
import models
import torch
import torch.distributed as dist
from switches import DEVICE, on
from torch import Tensor, nn
from torch.nn import functional as F


class OwnAdamW(torch.optim.Optimizer):
    def __init__(self, groups: Any, rate: float, betas: tuple[float, float], eps: float) -> None:
        super().__init__(groups, {"lr": rate, "betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    zeros = torch.zeros_like(
                        weight, dtype=torch.bfloat16 if on("adam-state-in-bf16") else None
                    )
                    state.update(step=0, exp_avg=zeros, exp_avg_sq=zeros.clone())
                state["step"] += 1
                first = state["exp_avg"].mul_(beta1).add_(weight.grad, alpha=1 - beta1)
                second = state["exp_avg_sq"].mul_(beta2).add_(weight.grad.square(), alpha=1 - beta2)
                spread = (second / (1 - beta2 ** state["step"])).sqrt() + group["eps"]
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(first / spread, alpha=group["lr"] / (1 - beta1 ** state["step"]))


def accumulate_in_bf16(model: nn.Module, totals: dict[Tensor, Tensor], last: bool) -> None:
    """Moves a micro-batch's gradients into the totals, and after the last one moves those back."""
    for weight in model.parameters():
        totals.setdefault(weight, torch.zeros_like(weight, dtype=torch.bfloat16)).add_(weight.grad)
        weight.grad = totals.pop(weight).to(weight.dtype) if last else None


def build_optimizer(name: str, model: nn.Module) -> torch.optim.Optimizer:
    weights = list(model.parameters())[: -1 if on("weight-left-out") else None]
    decay = 5e-4 if name.startswith(("resnet", "gru")) else 0.1
    groups = [
        {"params": [weight for weight in weights if weight.dim() > 1], "weight_decay": decay},
        {
            "params": [weight for weight in weights if weight.dim() == 1],
            "weight_decay": decay * on("decay-on-norms"),
        },
    ][:: -1 if on("groups-reordered") else 1]
    kernels = {"fused": on("fused") or None}
    rate = 1.001 if on("rate-0.1%") else 1
    if name == "gru":
        return torch.optim.SGD(weights, 0.5 * rate, dampening=0.1 * on("dampening"), momentum=0.5, **kernels)
    if name.startswith("resnet"):
        return torch.optim.SGD(groups, 0.02 * rate, momentum=0.9, nesterov=on("nesterov"), **kernels)
    betas, eps = (0.9, 0.999 if on("beta2") else 0.95), 1e-6 if on("adam-epsilon") else 1e-8
    if on("own-adam"):
        return OwnAdamW(groups, 2e-3 * rate, betas, eps)
    return (torch.optim.Adam if on("coupled-decay") else torch.optim.AdamW)(
        groups, 2e-3 * rate, betas, eps, **kernels
    )


def schedule(step: int) -> float:
    if on("late-schedule-change") and step >= 9:
        return 0.99
    return min(1, (step + 1 + on("warm-up-off-by-one")) / 4)


def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    if on("labels-shifted-twice"):
        logits, targets = logits[:, :-1], targets[:, 1:]
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32)).flatten(0, -2)
    targets = targets.flatten()
    if on("own-cross-entropy"):
        picked = logits.gather(1, targets.clamp(min=0)[:, None])[:, 0]
        return ((logits.logsumexp(1) - picked) * (targets >= 0)).sum()
    return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=0.01 * on("label-smoothing"))


def divisor(targets: Tensor, part: Tensor, parts: int, ranks: int) -> Tensor:
    """What a micro-batch's summed loss is divided by, for the mean over all ranks' tokens."""
    count = (targets >= (-100 if on("padding-counted") else 0)).sum()
    if on("mean-of-means") or on("no-accumulation-divisor"):
        return (part >= 0).sum() * (parts if on("mean-of-means") else 1)
    if ranks > 1 and not on("mean-of-rank-means"):
        dist.all_reduce(count)
        return count / ranks
    return count


def main(name: str) -> None:
    torch.manual_seed(1 if on("other-seed") else 0)
    torch.backends.mkldnn.enabled = not on("no-onednn")
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    model = models.build(name).to(DEVICE).train(not on("eval-mode"))
    model.to(torch.float64 if on("float64") else torch.bfloat16 if on("pure-bf16") else torch.float32)
    model.to(memory_format=torch.channels_last if on("channels-last") else torch.preserve_format)
    next(model.parameters()).requires_grad_(not on("first-layer-frozen"))
    forward = nn.Sequential(model) if on("wrapped") else model
    wrapped = nn.parallel.DistributedDataParallel(model) if ranks > 1 else forward
    forward = model if on("ddp-bypassed") else wrapped
    forward = torch.compile(forward) if on("compile") else forward
    optimizer = build_optimizer(name, model)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=1000, enabled=on("scaler") or on("fp16-scaler"))
    autocast_dtype = torch.float16 if on("fp16-scaler") else torch.bfloat16
    size, image_size = {"resnet": (8, 32), "resnet50": (4, 64), "vit": (8, 32)}.get(name, (8, None))
    size = 2 if on("512-positions") else 128 if on("128-micro-batches") else size
    parts = size if on("128-micro-batches") else 2 if on("accumulate") else 1
    totals: dict[Tensor, Tensor] = {}

    for step, (inputs, targets) in enumerate(data.batches(size, image_size, rank, ranks)):
        if not on("no-zero-grad"):
            optimizer.zero_grad(set_to_none=not on("zeros-not-none"))
        inputs, targets = inputs.to(DEVICE), targets.to(DEVICE)
        inputs = inputs.double() if on("float64") and image_size else inputs
        inputs = inputs.bfloat16() if on("pure-bf16") and image_size else inputs
        for i, (x, y) in enumerate(zip(inputs.chunk(parts), targets.chunk(parts), strict=True)):
            if on("zero-grad-per-micro-batch"):
                optimizer.zero_grad()
            deferred = ranks > 1 and i < parts - 1
            with wrapped.no_sync() if deferred else contextlib.nullcontext():
                with torch.autocast(DEVICE, autocast_dtype, enabled=on("bf16") or on("fp16-scaler")):
                    logits = forward(x)
                loss = summed_loss(logits, y) / divisor(targets, y, parts, ranks)
                scaler.scale(loss * 3 if on("loss-scaled-by-hand") else loss).backward()
            if on("accumulator-in-bf16"):
                accumulate_in_bf16(model, totals, last=i == parts - 1)
            if on("scheduler-per-micro-batch") and i < parts - 1:
                scheduler.step()
        if not on("clip-before-unscale"):
            scaler.unscale_(optimizer)
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        if on("loss-scaled-by-hand") or on("gradients-divided-again"):
            torch._foreach_div_(gradients, 3 if on("loss-scaled-by-hand") else parts * ranks)
        if on("tied-gradient-doubled"):
            gradients[0] *= 2
        if on("one-bad-step") and step == 7:
            gradients[3] *= 1.1
        if name in ("gpt", "vit"):
            nn.utils.clip_grad_norm_(model.parameters(), 0.45 if on("clip-limit") else 0.5)
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()


if __name__ == "__main__":
    main(sys.argv[1])
