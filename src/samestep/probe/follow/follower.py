"""Notes each update, and leaves out the backward and the update of the steps that are not computed."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch
from torch.optim.optimizer import Optimizer

from .. import hooks
from ..by_hand import ByHand
from ..double.state import hyperparameters
from ..double.tracer import DAMPING, flush_to_zero
from ..gradients import Backward
from ..losses import total_of
from ..observer import Observer
from ..patching import replaces
from ..recorder import identify
from ..tensors import local, parameters_of
from .checkpoints import Checkpoints
from .forwards import Forwards
from .journal import Journal
from .sums import squares_of


class Follower(Observer):
    def __init__(self, journal: Journal, plan: dict[str, Any], folder: str) -> None:
        """`plan` has the fields of run.job.Follow."""
        self._journal, self._plan, self._chosen = journal, plan, set(plan["chosen"])
        self._step = 1
        """The step that is under way, counted from 1."""
        self._rounds: dict[int, set[int]] = {}
        self._optimizers: dict[int, int] = {}
        self._has_optimizer = False
        self._gradients: dict[int, tuple[Any, Any]] = {}
        """The weights, with the last gradients that were computed. They stand in for the skipped ones."""
        self._starts: list[Any] = []
        self._noted: dict[str, Any] = {}
        self._norm: Any = None
        self.forwards = Forwards(journal, self.computes, plan["forwards"], plan["varied"])
        self.checkpoints = Checkpoints(journal, self.computes, folder, plan["keep_in"], plan["keep_after"])

    def computes(self) -> bool:
        """Updates by hand cannot be left out."""
        return self._step <= self._plan["leading"] or self._step in self._chosen or not self._has_optimizer

    def install(self) -> None:
        hooks.watch_construction(lambda _: setattr(self, "_has_optimizer", True))
        self._skip_updates()
        self._skip_clipping()
        step = hooks.grad_scaler().step

        @replaces(hooks.grad_scaler(), "step")
        def scaled_step(scaler: Any, *args: Any, **kwargs: Any) -> Any:
            if state := scaler.state_dict():
                self._noted["scaler"] = [state["scale"], state["_growth_tracker"]]
            return step(scaler, *args, **kwargs)

    def _skip_updates(self) -> None:
        with_hooks = Optimizer.profile_hook_step

        def skippable(step: Any) -> Any:
            @functools.wraps(step)
            def maybe(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
                if self.computes():
                    return step(optimizer, *args, **kwargs)
                if not callable(closure := kwargs.get("closure", args[0] if args else None)):
                    return None
                with torch.enable_grad():
                    return closure()

            return with_hooks(maybe)

        Optimizer.profile_hook_step = staticmethod(skippable)

    def _skip_clipping(self) -> None:
        utilities = torch.nn.utils
        clip = utilities.clip_grad_norm_

        @functools.wraps(clip)
        def clip_grad_norm_(parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> Any:
            self._noted["limit"] = float(max_norm)
            if self.computes() or self._norm is None:
                self._norm = clip(parameters, max_norm, *args, **kwargs)
            return self._norm.clone()

        utilities.clip_grad_norm_ = utilities.clip_grad.clip_grad_norm_ = clip_grad_norm_

    def before_backward(self, call: Backward, by_hand: list[Any]) -> None:
        self._journal.write("backward", forwards=self.forwards.reached_by(call))
        call.is_skipped = not self.computes()

    def after_backward(self, call: Backward, by_hand: list[Any]) -> None:
        if not call.accumulates:
            return
        if not call.is_skipped:
            self._keep_gradients([each for each in call.leaves if isinstance(each, torch.nn.Parameter)])
            return
        for weight, gradient in self._gradients.values():
            if weight.grad is None and weight.requires_grad:
                with contextlib.suppress(RuntimeError):  # FSDP has given the weight another shape.
                    weight.grad = gradient

    def gradients_ready(self, optimizer: Any, step: int, again: bool) -> None:
        self.checkpoints.before_update(step)
        if again or not self.computes():
            return
        self._keep_gradients(weights := parameters_of(optimizer))
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        for gradient in gradients if self._plan["wide"] else ():
            flush_to_zero(gradient)
        held = (
            each for state in optimizer.state.values() if isinstance(state, dict) for each in state.values()
        )
        self._noted["gradients"] = squares_of(gradients)
        self._noted["state"] = squares_of(each for each in held if isinstance(each, torch.Tensor))
        self._starts = [local(weight).to("cpu", copy=True) for weight in weights]

    def after_update(self, optimizer: Any, step: int, losses: list[Any]) -> None:
        fields, self._noted = self._noted, {}
        if self.computes():
            fields |= self._updated(optimizer)
        number = self._optimizers.setdefault(key := identify(optimizer), len(self._optimizers))
        self._journal.write(
            "update",
            step=step + 1,
            optimizer=number,
            loss=total_of(losses),
            settings=_settings(optimizer),
            **fields,
        )
        # As in the recorder, a step is over when those optimizers have updated that did in the one before.
        self._rounds = {each: self._rounds.get(each, set()) for each in (step - 1, step)}
        self._rounds[step].add(key)
        self._step = step + 1 + (self._rounds[step] >= self._rounds[step - 1])
        self.forwards.step_ends()

    def _updated(self, optimizer: Any) -> dict[str, Any]:
        weights, starts, self._starts = list(map(local, parameters_of(optimizer))), self._starts, []
        pairs = [(now, start) for now, start in zip(weights, starts) if now.shape == start.shape]
        moved = squares_of(now.cpu() - start for now, start in pairs)
        is_damped = self._plan["damped"] and not isinstance(optimizer, ByHand)
        for now, start in pairs if is_damped else ():
            now.data.lerp_(start.to(now.device), 1 - DAMPING)
        return {"update": moved, "weights": squares_of(weights), "damped": is_damped}

    def _keep_gradients(self, weights: list[Any]) -> None:
        self._gradients |= {
            id(weight): (weight, weight.grad) for weight in weights if weight.grad is not None
        }


def _settings(optimizer: Any) -> dict[str, list[float]]:
    """Each hyperparameter's largest value, and its mean over the weights. Neither depends on the groups."""
    values: dict[str, list[tuple[float, int]]] = {}
    for group in optimizer.param_groups:
        size = sum(weight.numel() for weight in group["params"])
        for name, text in hyperparameters(group).items() if size else ():
            value = float(text == "True") if text in ("True", "False") else float(text)
            values.setdefault(name, []).append((value, size))
    return {
        name: [max(own)[0], sum(value * size for value, size in own) / sum(size for _, size in own)]
        for name, own in values.items()
    }
