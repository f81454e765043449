"""Runs a script in this process, and notes its losses, weights, validation outputs and files."""

import contextlib
import hashlib
import io
import os
import runpy
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import safetensors.torch
import torch
from outcome import Outcome, Request
from targets import is_library
from torch import Tensor, nn
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves

_REMAINDER = 1e-12


class _Hang(BaseException):
    pass


class Observer:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.losses: list[float] = []
        self.outputs = hashlib.sha256()
        self.validation: list[np.ndarray] = []
        # The modules with weights that the script itself called.
        self.models: dict[int, nn.Module] = {}
        self.executed: dict[str, dict[int, int]] = {}
        self.depth = 0
        self.generator = torch.Generator().manual_seed(0)

    def run(self) -> Outcome:
        """Runs the script. The process is of no further use afterwards."""
        self._watch_torch()
        # A script whose seeding was dropped must not repeat itself only because it is a fork.
        torch.default_generator.seed()
        np.random.seed()
        sys.argv, printed, ending = list(self.request.argv), io.StringIO(), ""
        signal.signal(signal.SIGALRM, _raise_hang)
        signal.alarm(self.request.seconds)
        try:
            sys.settrace(self._trace_call if self.request.trace_lines else None)
            with contextlib.redirect_stdout(printed):
                runpy.run_path(sys.argv[0], run_name="__main__")
        except _Hang:
            ending = "hangs"
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code:
                ending = f"crashes: {traceback.format_exception_only(error)[-1].strip()[:200]}"
        sys.settrace(None)
        signal.alarm(0)
        if ending:
            return Outcome(ending, self.losses)
        return self._outcome(printed.getvalue())

    def _watch_torch(self) -> None:
        backward, call = torch.autograd.backward, nn.Module.__call__

        def watched_backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
            self.losses += [each.detach().double().sum().item() for each in tree_leaves(tensors)]
            if (due := self.request.first_losses[len(self.losses) - 1 :][:1]) and due[0] != self.losses[-1]:
                self.losses.clear()
                raise SystemExit("it acts early")
            backward(tensors, *args, **kwargs)
            if self.request.jitter:
                self._jitter_gradients()

        def watched_call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or self.depth:
                return call(module, *args, **kwargs)
            self.depth += 1
            try:
                output = call(module, *args, **kwargs)
            finally:
                self.depth -= 1
            if next(module.parameters(), None) is not None:
                self.models[id(module)] = module
                tensors = [each for each in tree_leaves(output) if isinstance(each, Tensor)]
                self.outputs.update((largest := _array(max(tensors, key=Tensor.numel))).tobytes())
                if not torch.is_grad_enabled():
                    self.validation.append(largest)
            return output

        torch.autograd.backward, nn.Module.__call__ = watched_backward, watched_call
        if self.request.float64:  # Autocast leaves float64 alone.
            torch.set_default_dtype(torch.float64)
            os.environ["FINDS_TRUTH"] = "1"
            # GradScaler insists on a scale in float32.
            Tensor.float = lambda tensor: tensor.to(torch.float64 if tensor.ndim else torch.float32)

    def _jitter_gradients(self) -> None:
        for model in self.models.values():
            for gradient in (each.grad for each in model.parameters() if each.grad is not None):
                # Where terms cancel, as for the bias of attention's keys, rounding is all that is left.
                is_remainder = (gradient != 0) & (gradient.abs() < _REMAINDER * gradient.abs().max())
                sizes = gradient.where(~is_remainder, gradient.abs().max())
                gradient.add_(
                    sizes * self.request.jitter * torch.randn(gradient.shape, generator=self.generator)
                )

    def _trace_call(self, frame: FrameType, event: str, _: object) -> Any:
        file = frame.f_code.co_filename
        return self._trace_line if file in self.executed or file == sys.argv[0] or is_library(file) else None

    def _trace_line(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            self.executed.setdefault(frame.f_code.co_filename, {}).setdefault(
                frame.f_lineno, len(self.losses)
            )
        return self._trace_line

    def _outcome(self, printed: str) -> Outcome:
        models = list(self.models.values())
        weights = [each for model in models for each in model.state_dict().values()]
        buffers = [each for model in models for each in model.buffers()]
        files = dict(_saved_files(set(self.request.inputs))) if os.environ.get("RANK", "0") == "0" else {}
        digest = hashlib.sha256(repr([printed, self.losses, self.outputs.digest(), list(files)]).encode())
        for value in [*weights, *buffers, *files.values()]:
            is_tensor = isinstance(value, Tensor)
            digest.update(f"{value.dtype} {value.shape}".encode() if is_tensor else repr(value).encode())
            digest.update(_array(value).tobytes() if is_tensor else b"")
        # A sum and sorted values stay the same when only the batches are split or ordered in another way.
        outputs = np.sort(np.concatenate([np.zeros(0), *self.validation]))
        values = {
            "weights": {str(index): _array(each) for index, each in enumerate(filter(_is_float, weights))},
            "losses": {"sum": np.array([sum(self.losses)])},
            "validation outputs": {"sorted": outputs},
            "saved files": {name: _array(each) for name, each in files.items() if _is_float(each)},
        }
        return Outcome("", self.losses, digest.hexdigest(), values, self.executed)


def _raise_hang(*_: object) -> None:
    raise _Hang


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().double().numpy().flatten()


def _saved_files(inputs: set[str]) -> Iterator[tuple[str, object]]:
    for path in sorted(Path().rglob("*")):
        if path.suffix in (".pt", ".pth"):
            content = torch.load(path, weights_only=False)
        elif path.suffix == ".safetensors":
            content = safetensors.torch.load_file(path)
        elif path.is_file() and path.name not in inputs:
            content = path.read_bytes()
        else:
            continue
        yield from ((f"{path}{keystr(key)}", value) for key, value in tree_flatten_with_path(content)[0])
