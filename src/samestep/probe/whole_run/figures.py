"""Copies to the journal what a script prints, writes to text files, or hands to a tracker."""

from __future__ import annotations

import builtins
import contextlib
import io
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ..patching import Replacement, after_import, replaces, watch
from .journal import Journal

_LONGEST = 4096
_MOST_WRITES_TO_A_FILE = 20_000


class Figures:
    def __init__(self, journal: Journal, is_wanted: Callable[[], bool]) -> None:
        self._journal, self._is_wanted = journal, is_wanted
        self._numbers = itertools.count(1)

    def install(self) -> None:
        for name in ("stdout", "stderr"):
            with contextlib.suppress(AttributeError):
                self._listen_to(getattr(sys, name), name)
        vars(builtins)["open"] = Replacement(io, "open", self._open)
        after_import("torch.utils.tensorboard.writer", self._in_tensorboard)
        after_import("tensorboardX.writer", self._in_tensorboard)
        after_import("wandb", self._in_wandb)
        after_import("mlflow", self._in_mlflow)
        for package in ("lightning.pytorch", "pytorch_lightning"):
            after_import(
                f"{package}.trainer.connectors.logger_connector.logger_connector", self._in_lightning
            )

    def _text(self, stream: str, text: Any) -> None:
        # A progress bar shows whatever was last known when its time came.
        is_bar = isinstance(text, str) and "\r" in text.removesuffix("\r\n")
        if isinstance(text, str) and not is_bar and self._is_wanted():
            self._journal.write("text", stream=stream, text=text[-_LONGEST:])

    def _logged(self, figures: Any) -> None:
        for name, value in figures.items() if isinstance(figures, Mapping) else ():
            with contextlib.suppress(TypeError, ValueError, RuntimeError):
                self._text("tracker", f"{name}: {float(value):.12e}\n")

    def _listen_to(self, stream: Any, name: str) -> None:
        write = stream.write

        def heard(text: str) -> Any:
            self._text(name, text)
            return write(text)

        stream.write = heard

    def _open(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        file = function(*args, **kwargs)
        if type(file) is not io.TextIOWrapper or file.readable():
            return file
        hear, name, writes = self._text, f"file {next(self._numbers)}", itertools.count()

        # A subclass, because a method set on the file would keep it from closing when it is dropped.
        class Heard(io.TextIOWrapper):
            mode = file.mode

            def write(self, text: str) -> int:
                if next(writes) < _MOST_WRITES_TO_A_FILE:
                    hear(name, text)
                return super().write(text)

        settings = (
            file.encoding,
            file.errors,
            kwargs.get("newline", (*args[5:], None)[0]),
            file.line_buffering,
        )
        return Heard(file.detach(), *settings)

    def _in_tensorboard(self, module: Any) -> None:
        def heard(_: Any, tag: Any = "", scalar_value: Any = None, *__: Any, **___: Any) -> None:
            self._logged({tag: scalar_value})

        _before_method(module.SummaryWriter, "add_scalar", heard)

    def _in_wandb(self, wandb: Any) -> None:
        """A run that is turned off replaces its `log` when it starts, so the module's own is watched."""

        def heard(data: Any = None, *_: Any, **__: Any) -> None:
            self._logged(data)

        log = property(
            lambda own: _preceded(vars(own)["log"], heard), lambda own, new: vars(own).update(log=new)
        )
        wandb.__class__ = type("module", (type(wandb),), {"log": log})

    def _in_mlflow(self, module: Any) -> None:
        watch(module, "log_metric", lambda key="", value=None, *_, **__: self._logged({key: value}))
        watch(module, "log_metrics", lambda metrics=None, *_, **__: self._logged(metrics))

    def _in_lightning(self, module: Any) -> None:
        original = module._LoggerConnector.on_epoch_end

        @replaces(module._LoggerConnector, "on_epoch_end")
        def on_epoch_end(connector: Any) -> None:
            original(connector)
            if connector.trainer.evaluating:
                self._logged(connector.metrics["callback"])


def _before_method(owner: Any, name: str, observe: Callable[..., None]) -> None:
    replaces(owner, name)(_preceded(getattr(owner, name), observe))


def _preceded(function: Any, observe: Callable[..., None]) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        observe(*args, **kwargs)
        return function(*args, **kwargs)

    return call
