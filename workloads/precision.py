"""apex's mixed-precision levels, in today's PyTorch.

O0 is fp32, O1 autocast, O2 a half model with fp32 master weights, and O3 pure half.
"""

import argparse
import contextlib
from typing import Any

import torch
from torch import nn


def loss_scale(text: str) -> str:
    if text not in ("None", "dynamic") and not float(text) > 0:
        raise ValueError(text)
    return text


def add_precision_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--opt-level", choices=["O0", "O1", "O2", "O3"], default="O0")
    parser.add_argument("--half", choices=["float16", "bfloat16"], default="float16")
    parser.add_argument(
        "--loss-scale",
        type=loss_scale,
        default="None",
        help="a number, dynamic, or None: dynamic at O1 and O2",
    )
    parser.add_argument(
        "--keep-batchnorm-fp32", choices=["None", "True", "False"], default="None", help="None: True at O2"
    )


class MixedPrecision:
    """Casts the model, scales the loss, and keeps the weights that the optimizer updates.

    torch's GradScaler would do for O1, but it has no fixed scale and refuses O3's half gradients.
    """

    GROWTH_INTERVAL = 2000

    def __init__(self, model: nn.Module, args: argparse.Namespace, foreach: bool) -> None:
        self.level, self.half, self.foreach = args.opt_level, getattr(torch, args.half), foreach
        scale = args.loss_scale
        if scale == "None":
            scale = "dynamic" if self.level in ("O1", "O2") else "1"
        self.dynamic = scale == "dynamic"
        self.scale = 2.0**16 if self.dynamic else float(scale)
        self.clean_steps = 0

        self.input_dtype = self.half if self.level in ("O2", "O3") else torch.float32
        keep = args.keep_batchnorm_fp32 == "True" or (
            args.keep_batchnorm_fp32 == "None" and self.level == "O2"
        )
        for module in model.modules():
            if not (keep and isinstance(module, nn.modules.batchnorm._BatchNorm)):
                module._apply(lambda t: t.to(self.input_dtype) if t.is_floating_point() else t, recurse=False)
        self.model_weights = list(model.parameters())
        self.weights = self.model_weights
        if self.level == "O2":
            self.weights = [nn.Parameter(weight.detach().float().clone()) for weight in self.model_weights]

    def autocast(self, device: torch.device) -> Any:
        return torch.autocast(device.type, self.half) if self.level == "O1" else contextlib.nullcontext()

    def backward(self, loss: torch.Tensor) -> None:
        for weight in self.model_weights:
            weight.grad = None
        loss.backward(torch.full_like(loss, self.scale))

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.level == "O2":
            for master, weight in zip(self.weights, self.model_weights, strict=True):
                master.grad = None if weight.grad is None else weight.grad.float()
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        if self.scale != 1 and self.foreach:
            torch._foreach_mul_(gradients, 1 / self.scale)
        elif self.scale != 1:
            for gradient in gradients:
                gradient.mul_(1 / self.scale)
        if self.dynamic and self._overflowed(gradients):
            optimizer.zero_grad()  # Without gradients, the step below changes nothing.
        optimizer.step()
        if self.level == "O2":
            for master, weight in zip(self.weights, self.model_weights, strict=True):
                weight.copy_(master)

    def _overflowed(self, gradients: list[torch.Tensor]) -> bool:
        """Also moves the scale: down on overflow, and up after a long run without one."""
        overflowed = not torch.stack([gradient.isfinite().all() for gradient in gradients]).all()
        self.clean_steps = 0 if overflowed else self.clean_steps + 1
        if overflowed:
            self.scale /= 2
            print(f"gradient overflow: skipping the step, loss scale now {self.scale:g}")
        elif self.clean_steps % self.GROWTH_INTERVAL == 0:
            self.scale *= 2
        return overflowed
