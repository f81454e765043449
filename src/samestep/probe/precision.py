"""How coarsely a run rounds, as bits of mantissa: 23 for fp32, 10 for fp16 and TF32, 7 for bf16."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch

from . import names, process, taps
from .gradients import Backward
from .patching import after_import, replaces
from .summaries import words

FP32 = 23
# Each kind has a TF32 switch of its own. The patterns fit autograd's nodes and torch.compile's functions.
_KINDS = {
    "matmul": re.compile(r"(Mm|Bmm|Addmm|Baddbmm|Linear)|(mm|bmm|addmm|baddbmm|linear|matmul|einsum)$"),
    "convolution": re.compile(r"Convolution|conv(olution|(_transpose)?\dd)$"),
    "rnn": re.compile(r"(Cudnn|Miopen|Mkldnn)Rnn"),
}
_LAYERS = {"convolution": torch.nn.modules.conv._ConvNd, "rnn": torch.nn.RNNBase}


def bits_of(dtype: Any) -> int:
    """At most fp32's 23, since a float64 run is rarely compared with another float64 run."""
    return min(FP32, round(-math.log2(torch.finfo(dtype).eps))) if dtype.is_floating_point else FP32


class Precision:
    """Learns what a run computes in from autocast, from its products and from its kernels."""

    def __init__(self) -> None:
        self.asked_bits = FP32
        """Of the coarsest dtype seen so far."""
        self.layer_bits = FP32
        """Of the weights as forward used them. FSDP hands it others than the optimizer's."""
        self._kinds: set[str] = set()
        taps.watch_autocast(self._in_autocast)
        after_import("torch._dynamo.output_graph", lambda module: self._watch_compiler(module.OutputGraph))

    def note(self, call: Backward) -> None:
        for node in call.nodes:
            self._note_operation(node.name(), (each.dtype for each in getattr(node, "_input_metadata", ())))
        self.layer_bits = min([self.layer_bits, *(bits_of(each.dtype) for each in call.weights())])

    def bits(self, weights: list[Any]) -> int:
        """`weights` are those that were trained. Frozen layers and models are in no graph."""
        layers = [layer for model in names.outermost() for layer in torch.nn.Module.modules(model)]
        devices = {process.working_device(weights), *(weight.device for weight in weights)} if weights else ()
        kernels = (kernel_bits(device, self._kinds | _kinds_in(layers)) for device in devices)
        return min(self.asked_bits, self.layer_bits, *(bits_of(each.dtype) for each in weights), *kernels)

    def _note_operation(self, name: str, dtypes: Iterable[Any]) -> None:
        if kinds := {kind for kind, pattern in _KINDS.items() if pattern.match(name)}:
            self._kinds |= kinds
            self.asked_bits = min([self.asked_bits, *map(bits_of, dtypes)])

    def _in_autocast(self, dtype: Any) -> None:
        if torch.is_grad_enabled():
            self.asked_bits = min(self.asked_bits, bits_of(dtype))

    def _watch_compiler(self, output_graph: Any) -> None:
        """To autograd, compiled code is one node, which shows neither its products nor their dtypes."""
        original = output_graph.call_user_compiler

        @replaces(output_graph, "call_user_compiler")
        def call_user_compiler(output: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
            graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
            for node in (node for graph in graphs for node in graph.nodes if node.op.startswith("call")):
                if isinstance(value := node.meta.get("example_value"), torch.Tensor) and value.requires_grad:
                    self._note_operation(getattr(node.target, "__name__", str(node.target)), [value.dtype])
            return original(output, module, *args, **kwargs)


def model_bits(model: Any) -> int:
    """What a model computes in, as far as its parts tell. A forward without gradients leaves no graph."""
    layers, weights = list(model.modules()), list(model.parameters())
    if not weights:
        return FP32
    # A scripted model, or one that calls the function itself, has no such layer.
    has_filters = any(weight.dim() > 2 and len(weight) > 1 for weight in weights)
    kinds = _kinds_in(layers) | ({"convolution"} if has_filters else set())
    dtypes = [*(weight.dtype for weight in weights), *filter(None, map(_gathered_dtype, layers))]
    return min(kernel_bits(process.working_device(weights), kinds), *map(bits_of, dtypes))


def _gathered_dtype(layer: Any) -> Any:
    """FSDP keeps its shards in fp32, and may hand forward another dtype."""
    state = layer._get_fsdp_state() if hasattr(type(layer), "_get_fsdp_state") else None
    policy = getattr(state, "_mp_policy", None) or vars(layer).get("mixed_precision")
    return getattr(policy, "param_dtype", None)


def _kinds_in(layers: list[Any]) -> set[str]:
    return {kind for kind, base in _LAYERS.items() if any(isinstance(layer, base) for layer in layers)}


def kernel_bits(device: Any, kinds: set[str]) -> int:
    """What fp32 kernels really compute in. Measured, since the TF32 switches vary by version and hardware."""
    x = (words(128 * 128, "precision").double() / 2**31 - 1).view(128, 128).to(device)
    samples = (_SAMPLES[kind] for kind in {"matmul", *kinds})
    with torch.autocast(x.device.type, enabled=False):  # The script's may be on.
        error = max(float((run(x.float()) - run(x)).norm() / run(x).norm()) for run in samples)
    return 7 if error > 1e-3 else 10 if error > 3e-5 else FP32


def _recur(x: Any) -> Any:
    """One step of an LSTM, with weights too small to saturate it."""
    state, weights = x.new_zeros(1, 128, 32), [x / 8, x[:, :32] / 8]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # cuDNN would like the weights in one block.
        return torch.lstm(x[None], (state, state), weights, False, 1, 0.0, False, False, False)[0]


_SAMPLES: dict[str, Callable[[Any], Any]] = {
    "matmul": lambda x: x @ x,
    "convolution": lambda x: torch.conv2d(x.view(4, 64, 8, 8), x.view(256, 64, 1, 1)),
    "rnn": _recur,
}
