"""The base of what watches a run's gradients and updates, beyond what the recorder notes."""

from __future__ import annotations

import json
import os
import traceback
from typing import Any

import torch

from . import GAVE_UP, graphs, output_path
from .gradients import Backward


class UntraceableError(Exception):
    """Says why a run cannot go on in its mode."""


class Observer:
    """Steps count from 0. `optimizer` is a ByHand where the script has none."""

    needs_every_step = True
    """Of a step that is replayed from a CUDA graph, an observer learns only that it has ended."""

    stays = False
    """Whether it is also told of what follows the first steps."""
    last_step: int | None = None
    """If an observer sets it, the run goes on to that step, counted from 1."""

    def before_model(self, module: Any) -> None:
        """An outermost module is about to be computed with gradients. Only a run with a follower tells."""

    def clipped(self, norm: Any, limit: float) -> None:
        """Only a run with a follower tells. A limit of single values is negative, and has no norm."""

    def before_backward(self, call: Backward, by_hand: list[Any]) -> None:
        """`by_hand` are the weights, if the script has no optimizer."""

    def after_backward(self, call: Backward, by_hand: list[Any]) -> None:
        pass

    def weights_replaced(self, old: list[Any], new: list[Any]) -> None:
        pass

    def gradients_ready(self, optimizer: Any, step: int, again: bool) -> None:
        """A real optimizer is about to use them. `again` says that it has called its closure before."""

    def after_update(self, optimizer: Any, step: int, losses: list[Any]) -> None:
        pass

    def result(self) -> dict[str, Any]:
        """Fields for the run's result. It is called once, when the first steps are over."""
        return {}


def guarded(folder: str, function: Any) -> Any:
    """On an error, the wrapped function records the reason and exits, so the script cannot catch it."""

    def call(*args: Any) -> Any:
        try:
            return function(*args)
        except (MemoryError, torch.cuda.OutOfMemoryError):
            raise
        except UntraceableError as error:
            give_up(folder, str(error))
        except Exception as error:
            traceback.print_exc()
            reason = f"tracing it raised {type(error).__name__}: {error}"
            give_up(folder, graphs.CAPTURED if graphs.is_capturing() else reason)

    return call


def give_up(folder: str, reason: str) -> None:
    with open(output_path(folder, GAVE_UP), "w") as file:
        json.dump(reason, file)
    os._exit(1)
