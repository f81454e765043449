"""Records each update's gradients, swaps them for the signal, and records what the optimizer makes of it."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..observer import UnobservableError
from ..tensors import parameters_of
from . import TRACE_VERSION, signal
from .buffers import Buffers
from .forward import Forward
from .jitter import Jitter
from .precision import FP32, Precision, bits_of
from .sketch import UNKNOWN, is_sharded, sketch, whole
from .weights import Weight, Weights


class Tracer:
    """`kind` is "plain", or one of the two that measure its noise at a precision of `bits`:

    "repeat" is the same run, except that after step 1 it rounds its backward differently.
    "jitter" moves the weights and the signal by a rounding unit.
    """

    def __init__(self, steps: int, kind: str, bits: int, renames: dict[str, str]) -> None:
        self._wanted, self._kind, self._bits = steps, kind, bits
        self.precision = Precision()
        self._weights, self.forward = Weights(renames), Forward(self.precision)
        self._jitter = Jitter(bits if kind == "jitter" else None)
        self._buffers = Buffers()
        self._called: dict[Any, None] = {}
        self._steps: list[dict[str, Any]] = []
        self._clipping: list[float] = []
        self._swapped: list[Weight] | None = None
        self._unread: list[tuple[Weight, int]] = []
        self._edited_between_steps: set[str] = set()
        self._loss_bits = FP32
        self._training = False
        self.scaler_active = False

    def before_forward(self, module: Any, args: Any, kwargs: Any) -> None:
        weights = [weight for weight in module.parameters() if not torch.nn.parameter.is_lazy(weight)]
        if torch.is_grad_enabled():
            self._called[module] = None
            # An earlier forward may have been a trial, after which the weights were set anew.
            self._read_weights(self._weights.unseen(weights) if self._training else weights)
            self.forward.begin(module, args, kwargs)
        self._jitter.apply(weights)

    def after_forward(self) -> None:
        if not self._training:
            self._jitter.undo()

    def after_backward(self) -> None:
        """Undoes the jitter now, because that is impossible once the script has edited the weights."""
        if self._called:
            self._jitter.undo()

    def before_backward(self, losses: list[Any]) -> float:
        """Returns the factor by which to scale the losses."""
        self._loss_bits = min([self._loss_bits, *(bits_of(loss.dtype) for loss in losses)])
        self._training = True
        self.forward.end()
        self._read_weights([])
        return 1 + 2.0 ** -min(self._bits, FP32 - 2) if self._kind == "repeat" and self._steps else 1

    def clipped(self, norm: Any, limit: float) -> None:
        if 0 < limit < math.inf:  # Scripts clip at infinity to learn the norm.
            self._clipping.append(max(float(whole(norm)) / float(limit), 1.0))

    def swap(self, optimizer: Any, step: int) -> None:
        if self._swapped is not None:
            raise UnobservableError(f"{type(optimizer).__name__} computes gradients more than once in a step")
        self._jitter.undo()
        self._read_weights([])
        self._swapped = self._weights.stepped(parameters_of(optimizer), list(self._called))
        # GradScaler leaves it to a fused optimizer to unscale, and to skip a step that overflowed.
        scale = 1.0 if getattr(optimizer, "grad_scale", None) is None else float(optimizer.grad_scale)
        if getattr(optimizer, "found_inf", None) is not None:
            self.scaler_active = True
            optimizer.found_inf = torch.zeros_like(optimizer.found_inf)
        with_gradients = [weight for weight in self._swapped if weight.tensor.grad is not None]
        sketches = [[value / scale for value in sketch(weight.tensor.grad)] for weight in with_gradients]
        overflowed = self.scaler_active and not all(math.isfinite(sum(each)) for each in sketches)
        factor = scale * self._signal_jitter()
        for i, weight in enumerate(with_gradients):
            weight.gradients[step], gradient = sketches[i], weight.tensor.grad
            weight.tensor.grad = signal.write(gradient, weight.name, step, factor, weight.frozen_row())
        self._note_step(step, overflowed)

    def after_update(self, optimizer: Any, step: int) -> None:
        if self._swapped is None:
            raise UnobservableError("its optimizer did not call the closure that it was given")
        weights, self._swapped = self._swapped, None
        for weight in weights:
            _restore_size(weight, step, optimizer)
            # An update is measured as late as can be, to take in decay or clamping that follows it. But a
            # shard must be gathered while all ranks are here, and the last step is followed by nothing.
            if step >= self._wanted - 2 or is_sharded(weight.tensor):
                weight.note_update(step)
            if step == self._wanted - 1 and weight.name in self._edited_between_steps:
                weight.updates[step] = UNKNOWN
            if not is_sharded(weight.tensor):
                self._unread.append((weight, step))
        self._buffers.note(step, self._weights.module_names)
        if not self._called:  # Forward runs inside compiled code, or in no module.
            self._jitter.apply(self._weights.tensors())

    def result(self) -> dict[str, Any]:
        self._jitter.undo()
        names, tensors = self._weights.module_names, self._weights.tensors()
        for step in self._steps:
            step["outputs"] = {
                names[module]: size for module, size in step["outputs"].items() if module in names
            }
        return {
            "version": TRACE_VERSION,
            "bits": self.precision.bits(tensors),
            "loss_bits": self._loss_bits,
            "steps": self._steps,
            "parameters": self._weights.result(len(self._steps), list(self.forward.finished)),
            "buffers": self._buffers.result(len(self._steps), names),
        }

    def _read_weights(self, unseen: list[Any]) -> None:
        """With the jitter off, sketches new weights and those whose last update is not yet recorded."""
        if not self._unread and not unseen:
            return
        moved = self._jitter.undo()
        self._weights.start_from(unseen)
        for weight, step in self._unread:
            before = weight.latest
            weight.note_update(step)
            if step == self._wanted - 2 and weight.latest != before:
                self._edited_between_steps.add(weight.name)
        self._unread = []
        self._jitter.apply(moved)

    def _signal_jitter(self) -> float:
        if self._kind != "jitter":
            return 1.0
        return 1 + 2.0**-22

    def _note_step(self, step: int, overflowed: bool) -> None:
        seen = self.forward.take()
        if step == len(self._steps):
            self._steps.append({**seen, "clipping": [], "overflowed": False})
        elif seen["draws"]:  # A later optimizer of the same step, after a forward of its own.
            self._steps[step]["draws"] = [*(self._steps[step]["draws"] or []), *seen["draws"]]
        self._steps[step]["clipping"] += self._clipping
        self._steps[step]["overflowed"] |= overflowed
        self._clipping = []


def _restore_size(weight: Weight, step: int, optimizer: Any) -> None:
    """Scales the used signal to the real gradient's size, so that a missing zero_grad shows next step."""
    spent, size = weight.tensor.grad, math.hypot(*weight.gradients.get(step, UNKNOWN))
    if spent is None or not spent.numel() or not math.isfinite(size):
        return
    if not any(kept is spent for kept in optimizer.state.get(weight.tensor, {}).values()):
        spent.mul_(size / (signal.TYPICAL * math.sqrt(spent.numel())))
