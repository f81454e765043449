"""Records forward's inputs, the random numbers that it drew, and the size of each layer's output.

None of this decides a verdict. It tells which phase and which layer a divergence belongs to.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .hashing import key
from .precision import Precision, bits_of
from .sketch import sketch


class Forward:
    def __init__(self, precision: Precision) -> None:
        self._precision = precision
        self.finished: dict[Any, None] = {}
        self._states: dict[Any, Any] = {}
        self._layout: list[object] = []
        self._inputs: dict[str, list[float]] = {}
        self._outputs: dict[Any, float] = {}
        self._draws: list[int] | None = None

    def begin(self, module: Any, args: Any, kwargs: Any) -> None:
        weights = [weight for weight in module.parameters() if not torch.nn.parameter.is_lazy(weight)]
        if not self._states:
            devices = {torch.device("cpu"), *(w.device for w in weights if w.device.type == "cuda")}
            self._states = {device: generator_state(device) for device in sorted(devices, key=str)}
            self._layout = [any(w.dim() == 4 and not w.is_contiguous() for w in weights)]
        for name, tensor in tensors_in({**dict(enumerate(args)), **kwargs}):
            if tensor.dim() and tensor.numel() and not tensor.requires_grad and is_plain(tensor):
                self._layout.append(tuple(tensor.shape))
                new = input_sketch(tensor)
                old = self._inputs.get(name, [0.0] * len(new))
                self._inputs[name] = [old[i] + value for i, value in enumerate(new)]

    def note_output(self, module: Any, output: Any) -> None:
        tensor = next((tensor for _, tensor in tensors_in(output) if tensor.is_floating_point()), None)
        if tensor is None or not is_plain(tensor):
            return
        self._precision.asked_bits = min(self._precision.asked_bits, bits_of(tensor.dtype))
        # Under vmap, a tensor cannot be read.
        with contextlib.suppress(RuntimeError):
            dtype = torch.promote_types(tensor.dtype, torch.float32)
            rows = torch.linalg.vector_norm(tensor.detach(), dim=-1, dtype=dtype)
            self._outputs[module] = self._outputs.get(module, 0.0) + float(rows.double().square().sum())
            self.finished.setdefault(module)

    def end(self) -> None:
        """Called when backward starts."""
        if not self._states:
            return
        self._draws = self._draws or []
        for device, before in self._states.items():
            if not torch.equal(before, after := generator_state(device)):
                # The same draws give other masks in another layout, and inductor has its own generator.
                has_inductor = "torch._inductor.compile_fx" in sys.modules
                how = (self._layout, has_inductor, device.type != "cpu" and self._precision.asked_bits)
                self._draws.append(key(mask_from(device, before), mask_from(device, after), how))
        self._states = {}

    def take(self) -> dict[str, Any]:
        taken = {"inputs": self._inputs, "outputs": self._outputs, "draws": self._draws}
        self._inputs, self._outputs, self._draws = {}, {}, None
        return taken


def tensors_in(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, (Mapping, list, tuple)) and name.count(".") < 3:
        for part, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(item, f"{name}.{part}".lstrip("."))


def is_plain(tensor: Any) -> bool:
    odd = tensor.is_nested or tensor.is_complex() or hasattr(tensor, "__tensor_flatten__")
    return not odd and tensor.layout == torch.strided


def input_sketch(tensor: Any) -> list[float]:
    """A sketch and the sum of squares. Both add up over micro-batches and ranks, and ignore zero padding."""
    values = tensor.detach().double().nan_to_num(0, 0, 0)
    # A row is one image. For a sequence it is the last dimension, as any of the others may be the batch.
    width = values.shape[-1] if values.dim() > 1 else 1
    rows = values.flatten(1) if values.dim() > 3 else values.reshape(-1, width)
    return [*sketch(rows.sum(0)), math.pow(torch.linalg.vector_norm(rows), 2)]


def generator_state(device: Any) -> Any:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def mask_from(device: Any, state: Any) -> list[float]:
    """A mask as this machine draws it from that state. Equal states do not give equal masks everywhere."""
    generator = torch.Generator(device)
    generator.set_state(state)
    # Not the method, which the probe replaces when it watches dropout.
    drawn = torch.ops.aten.bernoulli_(torch.empty(64, device=device).float(), 0.5, generator=generator)
    mask: list[float] = drawn.tolist()
    return mask
