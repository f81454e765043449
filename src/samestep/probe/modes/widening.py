"""Makes every operator compute in the wide dtype, whatever dtypes the script asks for.

Autocast leaves float64 alone, and autograd carries the mode into backward.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from .. import taps
from ..gradients import aside
from ..islands.entries import TORCHS_OWN
from ..islands.finder import Islands
from ..islands.kernel import lacks_memory
from ..patching import Replacement, replaces, stop_compiling
from . import attention, draws
from .arrays import Arrays
from .missing_kernels import KERNELS
from .width import HALVES, WIDE, widened

# Where their input lies within rounding of a kink or a tie, another precision gives quite another gradient.
_KINKED = re.compile(r"relu|threshold|hard|max|min|clamp|abs|topk|sort|sign|round|floor|ceil")
# A gradient below this is what rounding left of zero. An optimizer that takes signs would blow it up.
_NOTHING = 2.0**-48
_QUANTIZED = re.compile(r"torch.(int8|float[48]_)")
_ASKED = "_samestep_asked"
_set_default_dtype = torch.set_default_dtype


class Widening(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, give_up: Callable[[str], None], spec: dict[str, Any], floor: Callable[[int], None]):
        """`floor` is told the bits of each dtype narrower than float64 that a result is computed in."""
        super().__init__()
        WIDE.choose(spec["width"])
        self._give_up = give_up
        self.islands = Islands(self._around_kernel, dict(spec["dtypes"]), bool(spec["jitter"]), floor)
        self.quantized: set[str] = set()
        """The dtypes of 8 bits that the script casts numbers to."""
        self._autocast: dict[str, Any] = {}
        """By the kind of device, the dtype that the script asked autocast for."""
        self._defaults, self._arrays = [torch.float32], Arrays()
        """The default dtypes that the script has set, the current one last."""
        self.halves = 0
        """How often the script asked for half precision itself, and not through autocast."""
        self.kinks = 0
        """How many numbers went through an operator with a kink."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch.compile is off anyway, and the guard against it would double the cost.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(op, torch._ops.HigherOrderOperator):
            return op(*args, **kwargs or {})
        result = self._run(op, bool(types) and not all(map(_is_plain, types)), args, kwargs or {})
        if (note := self.islands.on_result) and not (op.is_view or self.islands.is_inside):
            note(f"{op.namespace}.{op.overloadpacket.__name__}", args, result)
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
        self.halves += asked in HALVES
        if name == "_to_copy" and asked and args[0].is_floating_point() and _QUANTIZED.match(str(asked)):
            self.quantized.add(str(asked).removeprefix("torch."))
        if keeps_inputs:
            args = [WIDE.wider.get(each, each) if isinstance(each, torch.dtype) else each for each in args]
            kwargs = {**kwargs, "dtype": WIDE.wider[asked]} if asked in WIDE.wider else kwargs
        else:
            args, kwargs = widened(args), {key: widened(value) for key, value in kwargs.items()}
        if name in draws.NAMES and not is_subclass:
            return widened(draws.draw(op, name, args, kwargs, self._asked_for(asked, args)))
        if name in draws.IN_PLACE and args[0].dtype == WIDE.dtype:  # A DTensor has its own way to draw.
            return args[0].copy_(op(torch.empty_like(args[0], dtype=self._defaults[-1]), *args[1:], **kwargs))
        if name in KERNELS and not is_subclass:
            result = KERNELS[name](*args, **kwargs)
        elif is_foreign and not is_subclass and not self.islands.is_inside:
            result = self.islands.launch(op._schema.name, op, args, kwargs)
        elif is_foreign and not is_subclass and args and isinstance(args[0], torch.Tensor):
            # With the mode on again, so that the operators inside a custom one are widened too.
            with self:
                backend = torch._C._dispatch_key_for_device(args[0].device.type)
                keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, backend))
                result = op.redispatch(keys, *args, **kwargs)
        else:
            result = self._in_any_dtype(op, args, kwargs)
        if (
            name.startswith(("empty", "zeros", "_to_copy"))
            and not is_subclass
            and result.layout == torch.strided
        ):
            setattr(result.untyped_storage(), _ASKED, self._asked_for(asked, args))
        return result if keeps_inputs else widened(result)

    def _in_any_dtype(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Some of torch's own operators have no wide kernel either."""
        try:
            return op(*args, **kwargs)
        except RuntimeError as error:
            if op.namespace == "aten" and not (op.is_view or self.islands.is_inside or lacks_memory(error)):
                with contextlib.suppress(RuntimeError):
                    return self.islands.launch(op._schema.name, op, args, kwargs)
            raise

    @contextlib.contextmanager
    def _around_kernel(self, is_wide: bool) -> Iterator[None]:
        """For a try of a kernel. In a narrower dtype it finds torch as the ordinary run has it."""
        if is_wide:
            with self:
                yield
            return
        self._pause(True)
        try:
            yield
        finally:
            self._pause(False)

    def _pause(self, is_paused: bool) -> None:
        WIDE.is_paused = is_paused
        _set_default_dtype(self._defaults[-1] if is_paused else WIDE.dtype)
        for kind, dtype in self._autocast.items():
            torch.set_autocast_dtype(kind, dtype)

    def _asked_for(self, dtype: Any, args: Any) -> Any:
        """The dtype that a new tensor has in the ordinary run, as far as that is known."""
        if dtype in (*HALVES, torch.float32, torch.complex64):
            return dtype
        if args and isinstance(args[0], torch.Tensor) and args[0].layout == torch.strided:
            return getattr(args[0].untyped_storage(), _ASKED, torch.float32)
        return self._defaults[-1]

    def _reinterpreted(self, op: Any, tensor: Any, dtype: Any) -> Any:
        if tensor.dtype == WIDE.dtype and dtype not in (WIDE.dtype, *WIDE.wider, torch.uint8):
            self._give_up("it reads the bits of floating-point numbers")
        # Bytes become weights this way, as when they are mapped from a file.
        return (
            op(tensor, WIDE.dtype)
            if tensor.dtype == WIDE.dtype and dtype in WIDE.wider
            else widened(op(tensor, dtype))
        )

    def install(self) -> None:
        """For the rest of this thread's life."""
        _set_default_dtype(WIDE.dtype)
        os.environ.update(NVIDIA_TF32_OVERRIDE="0", TRITON_F32_DEFAULT="ieee")

        @replaces(torch, "set_default_dtype")
        def set_default_dtype(dtype: Any) -> None:
            # Code that puts the earlier default back asks for float64, since that is what it was told.
            if dtype == WIDE.dtype and self._defaults[1:] and self._defaults[-1] != WIDE.dtype:
                self._defaults.pop()
            elif dtype != WIDE.dtype or "-packages" not in sys._getframe(1).f_code.co_filename:
                self._defaults.append(dtype)

        # `with torch.device(...)` knows the built-in functions by this list, which is made on first use.
        _device_constructors()
        for owner, name in ((torch, "tensor"), (torch, "as_tensor"), (torch.Tensor, "new_tensor")):
            _widen_dtype_argument(owner, name)
        _widen_loaded_tensors()
        if WIDE.dtype == torch.float64:
            _keep_float32_constants()
        else:
            self._autocast_to_float32()
        _turn_scalers_off()
        _keep_fused_counts_narrow()
        taps.around_modules(_with_wide_weights)
        stop_compiling()
        attention.install()
        self.islands.install()
        self.__enter__()

    def _autocast_to_float32(self) -> None:
        """Autocast would copy each weight. The script is still told the dtype that it asked for."""
        set_dtype, get_dtype = torch.set_autocast_dtype, torch.get_autocast_dtype

        @replaces(torch, "set_autocast_dtype")
        def set_autocast_dtype(kind: str, dtype: Any) -> None:
            self._autocast[kind] = dtype
            set_dtype(kind, dtype if WIDE.is_paused else torch.float32)

        torch.get_autocast_dtype = lambda kind: self._autocast.get(kind) or get_dtype(kind)


def flush_to_zero(gradient: Any) -> None:
    own = getattr(gradient, "_local_tensor", gradient).detach()
    if own.layout == torch.strided and 0 not in own.stride() and own.is_floating_point():
        torch.hardshrink(own.data, _NOTHING, out=own.data)


def _with_wide_weights(run: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
    """Weights that are mapped from a file pass through no operator, so the dispatch mode misses them."""
    held = (*module._parameters.values(), *module._buffers.values())
    held = () if WIDE.is_paused else held
    for tensor in (each for each in held if each is not None and each.dtype in WIDE.wider):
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
    return name, keeps_inputs, not op.namespace.startswith(TORCHS_OWN), has_kink


def _widen_dtype_argument(owner: Any, name: str) -> None:
    """These round Python's numbers before any operator sees them."""
    original = getattr(owner, name)

    @replaces(owner, name)
    def make(*args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        dtype = dtype if WIDE.is_paused else widened(dtype)
        return original(*args, **kwargs, **({"dtype": dtype} if dtype else {}))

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
    torch.finfo = lambda dtype=WIDE.dtype: as_float32 if dtype == WIDE.dtype else finfo(dtype)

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
