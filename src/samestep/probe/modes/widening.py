"""Makes every operator compute in float64, whatever dtypes the script asks for.

Autocast leaves float64 alone, and autograd carries the mode into backward.
"""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from .. import taps
from ..gradients import aside
from ..patching import Replacement, after_import, replaces
from . import draws
from .arrays import Arrays
from .draws import WIDE
from .missing_kernels import KERNELS

_HALVES = (torch.float16, torch.bfloat16)
_WIDER = {**dict.fromkeys((*_HALVES, torch.float32), WIDE), torch.complex64: torch.complex128}
_TORCHS_OWN = ("aten", "prim", "profiler", "c10d", "_c10d", "_dtensor", "fsdp")
# Where their input lies within rounding of a kink or a tie, another precision gives quite another gradient.
_KINKED = re.compile(r"relu|threshold|hard|max|min|clamp|abs|topk|sort|sign|round|floor|ceil")
# A gradient below this is what rounding left of zero. An optimizer that takes signs would blow it up.
_NOTHING = 2.0**-48
_ASKED = "_samestep_asked"


class Widening(TorchDispatchMode):
    def __init__(self, give_up: Callable[[str], None]) -> None:
        super().__init__()
        self._give_up = give_up
        self._defaults, self._arrays = [torch.float32], Arrays()
        """The default dtypes that the script has set, the current one last."""
        self.halves = 0
        """How often the script asked for half precision itself, and not through autocast."""
        self.kinks = 0
        """How many numbers went through an operator with a kink."""
        self.on_result: Callable[[Any, Any], None] | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch.compile is off anyway, and the guard against it would double the cost.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self._run(op, bool(types) and not all(map(_is_plain, types)), args, kwargs or {})
        if self.on_result:
            self.on_result(op, result)
        return result

    def _run(self, op: Any, is_subclass: bool, args: Any, kwargs: dict[str, Any]) -> Any:
        name, keeps_inputs, is_foreign, has_kink = _facts(op)
        self.kinks += args[0].numel() if has_kink and isinstance(args[0], torch.Tensor) else 0
        if op is torch.ops.aten.view.dtype:
            return self._reinterpreted(op, *args)
        if name == "lift_fresh":
            self._arrays.note(args[0], wide := widened(op(*args)))
            return wide
        if not op.is_view:
            self._arrays.refresh(args)
        asked = kwargs.get("dtype")
        self.halves += asked in _HALVES
        if keeps_inputs:
            args = [_WIDER.get(each, each) if isinstance(each, torch.dtype) else each for each in args]
            kwargs = {**kwargs, "dtype": _WIDER[asked]} if asked in _WIDER else kwargs
        else:
            args, kwargs = widened(args), {key: widened(value) for key, value in kwargs.items()}
        if name in draws.NAMES and not is_subclass:
            return widened(draws.draw(op, name, args, kwargs, self._asked_for(asked, args)))
        if name in draws.IN_PLACE and args[0].dtype == WIDE:  # A DTensor has its own way to draw.
            return args[0].copy_(op(torch.empty_like(args[0], dtype=self._defaults[-1]), *args[1:], **kwargs))
        if name in KERNELS and not is_subclass:
            result = KERNELS[name](*args, **kwargs)
        elif is_foreign and not is_subclass and args and isinstance(args[0], torch.Tensor):
            # With the mode on again, so that the operators inside a custom one are widened too.
            with self:
                backend = torch._C._dispatch_key_for_device(args[0].device.type)
                keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, backend))
                result = op.redispatch(keys, *args, **kwargs)
        else:
            result = op(*args, **kwargs)
        if (
            name.startswith(("empty", "zeros", "_to_copy"))
            and not is_subclass
            and result.layout == torch.strided
        ):
            setattr(result.untyped_storage(), _ASKED, self._asked_for(asked, args))
        return result if keeps_inputs else widened(result)

    def _asked_for(self, dtype: Any, args: Any) -> Any:
        """The dtype that a new tensor has in the ordinary run, as far as that is known."""
        if dtype in _WIDER:
            return dtype
        if args and isinstance(args[0], torch.Tensor) and args[0].layout == torch.strided:
            return getattr(args[0].untyped_storage(), _ASKED, torch.float32)
        return self._defaults[-1]

    def _reinterpreted(self, op: Any, tensor: Any, dtype: Any) -> Any:
        if tensor.dtype == WIDE and dtype not in (WIDE, *_WIDER, torch.uint8):
            self._give_up("it reads the bits of floating-point numbers")
        # Bytes become weights this way, as when they are mapped from a file.
        return op(tensor, WIDE) if tensor.dtype == WIDE and dtype in _WIDER else widened(op(tensor, dtype))

    def install(self) -> None:
        """For the rest of this thread's life."""
        torch.set_default_dtype(WIDE)

        @replaces(torch, "set_default_dtype")
        def set_default_dtype(dtype: Any) -> None:
            # Code that puts the earlier default back asks for float64, since that is what it was told.
            if dtype == WIDE and self._defaults[1:] and self._defaults[-1] != WIDE:
                self._defaults.pop()
            elif dtype != WIDE or "-packages" not in sys._getframe(1).f_code.co_filename:
                self._defaults.append(dtype)

        # `with torch.device(...)` knows the built-in functions by this list, which is made on first use.
        _device_constructors()
        for owner, name in ((torch, "tensor"), (torch, "as_tensor"), (torch.Tensor, "new_tensor")):
            _widen_dtype_argument(owner, name)
        _widen_loaded_tensors()
        _keep_float32_constants()
        _turn_scalers_off()
        _keep_fused_counts_narrow()
        taps.around_modules(_with_wide_weights)
        after_import("torch._dynamo", lambda _: torch.compiler.set_stance("force_eager"))
        self.__enter__()


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(_WIDER[value.dtype]) if value.dtype in _WIDER else value
    if isinstance(value, (list, tuple)):
        return (tuple if isinstance(value, tuple) else list)(map(widened, value))
    return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value


def flush_to_zero(gradient: Any) -> None:
    own = getattr(gradient, "_local_tensor", gradient).detach()
    if own.layout == torch.strided and 0 not in own.stride() and own.is_floating_point():
        torch.hardshrink(own.data, _NOTHING, out=own.data)


def _with_wide_weights(run: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
    """Weights that are mapped from a file pass through no operator, so the dispatch mode misses them."""
    held = (*module._parameters.values(), *module._buffers.values())
    for tensor in (each for each in held if each is not None and each.dtype in _WIDER):
        tensor.data = aside(widened)(tensor.data)
    return run(module, *args, **kwargs)


def _is_plain(kind: type) -> bool:
    return kind in (torch.Tensor, torch.nn.Parameter)


@functools.cache
def _facts(op: Any) -> tuple[str, bool, bool, bool]:
    """Its name, whether it must get the very tensors that it was given, is a custom one, and has a kink."""
    name = op.overloadpacket.__name__
    keeps_inputs = op._schema.is_mutable or op.is_view or op.namespace == "c10d"
    has_kink = bool(_KINKED.search(name)) and not re.search("softmax|backward|foreach", name)
    return name, keeps_inputs, not op.namespace.startswith(_TORCHS_OWN), has_kink


def _widen_dtype_argument(owner: Any, name: str) -> None:
    """These round Python's numbers before any operator sees them."""
    original = getattr(owner, name)

    @replaces(owner, name)
    def make(*args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        return original(*args, **kwargs, **({"dtype": widened(dtype)} if dtype else {}))

    # TorchScript must take it for the built-in function.
    builtins = torch.jit._builtins
    if builtin := builtins._find_builtin(original):
        builtins._register_builtin(getattr(owner, name), builtin)


def _widen_loaded_tensors() -> None:
    """torch.load lays an empty tensor over the stored bytes, which must not be read as float64."""
    original = torch._utils._rebuild_tensor

    @replaces(torch._utils, "_rebuild_tensor")
    def rebuild(*args: Any) -> Any:
        with _disable_current_modes():
            return widened(original(*args))


def _keep_float32_constants() -> None:
    """An epsilon or a smallest number that is taken from a tensor's dtype is part of the mathematics."""
    finfo, rms_norm = torch.finfo, torch.rms_norm
    names = ("eps", "max", "min", "resolution", "smallest_normal", "tiny")
    as_float32 = SimpleNamespace(
        bits=64, dtype="float64", **{name: getattr(finfo(torch.float32), name) for name in names}
    )
    torch.finfo = lambda dtype=WIDE: as_float32 if dtype == WIDE else finfo(dtype)

    @replaces(torch, "rms_norm")
    def with_epsilon(tensor: Any, shape: Any, weight: Any = None, eps: float | None = None) -> Any:
        return rms_norm(tensor, shape, weight, finfo(torch.float32).eps if eps is None else eps)


def _keep_fused_counts_narrow() -> None:
    """CUDA's fused optimizers read their counts of steps through a pointer to float32."""

    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _disable_current_modes():
            for count in inspect.signature(function).bind(*args, **kwargs).arguments["state_steps"]:
                count.data = count.data.float()
        return function(*args, **kwargs)

    for name in ("adam", "adamw", "adagrad"):
        if hasattr(module := sys.modules[f"torch.optim.{name}"], f"_fused_{name}"):
            Replacement(module, f"_fused_{name}", call)


def _turn_scalers_off() -> None:
    """GradScaler refuses float64. A fault in its use shows in the check of rounding."""
    taps.grad_scaler()._enabled = property(lambda _: False, lambda _, value: None)
