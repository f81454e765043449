"""Notes each update, and leaves out the backward and the update of the steps that are not computed."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

import torch
from torch.optim.optimizer import Optimizer

from .. import controls, process, taps
from ..by_hand import ByHand
from ..first_steps.state import hyperparameters
from ..gradients import Backward, aside
from ..losses import total_of
from ..modes.choosing import Chooser
from ..modes.widening import flush_to_zero
from ..observer import Observer
from ..patching import after_import, replaces, untraced
from ..recorder import identify
from ..stash import Stashed
from ..summaries import product_of, squares_of
from ..tensors import local, parameters_of
from .arrays import Arrays
from .checkpoints import Checkpoints
from .figures import Figures
from .forwards import Forwards
from .journal import Journal

_DAMPING = 2.0**-10


class Follower(Observer):
    stays = True

    def __init__(
        self, folder: str, journal: Journal, chooser: Chooser, spec: dict[str, Any], keep_in: str | None
    ) -> None:
        """`spec` has the fields of run.spec.Spec."""
        self._journal, self._chooser, self._spec, self.last_step = journal, chooser, spec, chooser.last
        self._rounds: dict[int, set[int]] = {}
        self._optimizers: dict[int, int] = {}
        self._inner: dict[int, dict[int, Any]] = {}
        """The optimizers that each wraps."""
        self._gradients: dict[int, tuple[Any, Any]] = {}
        """The weights, with the last gradients that were computed. They stand in for the skipped ones."""
        self._starts: list[Any] = []
        self._noted: dict[str, Any] = {}
        self._versions, self._has_skipped = 0, False
        plan = spec["plan"] or {"varied": False, "keep_after": 0}
        self._forwards = Forwards(journal, chooser, plan["varied"])
        self._checkpoints = Checkpoints(
            journal, lambda: self._happens("save"), folder, keep_in, plan["keep_after"]
        )
        self.computes = untraced(self._forwards.computes)

    def install(self, observers: list[Observer]) -> None:
        forwards, first_steps = self._forwards, self._chooser.first_steps

        def before_model(module: Any) -> None:
            for observer in observers:
                observer.before_model(module)

        self._skip_updates()
        self._skip_scaling()
        self._checkpoints.install()
        forwards.install(aside(before_model))
        # A table's header comes early, and a validation's figures come after its forwards.
        Figures(self._journal, lambda: forwards.step <= first_steps or forwards.has_evaluated).install()
        Arrays(self._journal, lambda: forwards.has_evaluated).install()
        taps.watch_loaders(self._batch_comes)
        taps.watch_inner_optimizers(
            lambda outer, inner: self._inner.setdefault(id(outer), {}).update({id(inner): inner})
        )
        if not self._spec["compiled"]:
            _stop_compiling()

    def clipped(self, norm: Any, limit: float) -> None:
        self._noted["limit"] = float(limit)

    def before_model(self, module: Any) -> None:
        if self._forwards.computes():  # It will have gradients of its own, and may need their memory.
            self._gradients = {key: each for key, each in self._gradients.items() if each[0].grad is not None}

    def result(self) -> dict[str, Any]:
        # Inside a compiled function no model can be seen, and so no forward be skipped.
        _stop_compiling()
        controls.watch_dropout()  # Not sooner, or the ordinary run would compile our wrappers.
        return {}

    def _happens(self, event: str) -> None:
        self._chooser.happens(event, self._forwards.step)

    def _batch_comes(self, loader: int, number: int) -> None:
        self._forwards.looks_for_first &= not torch.is_grad_enabled()
        if number == 1 and torch.is_grad_enabled():
            self._happens("epoch")
        self._journal.write("batch", loader=loader, number=number)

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

    def _skip_scaling(self) -> None:
        """The gradients of a skipped step say nothing of an overflow, so the scale stands still."""
        scaler_class = taps.grad_scaler()
        step, unscale, update = scaler_class.step, scaler_class._unscale_grads_, scaler_class.update

        @replaces(scaler_class, "step")
        def noted_step(scaler: Any, *args: Any, **kwargs: Any) -> Any:
            if self.computes() and scaler.is_enabled():
                self._noted["scaler"] = [scaler.get_scale(), scaler._get_growth_tracker()]
            return step(scaler, *args, **kwargs)

        @replaces(scaler_class, "_unscale_grads_")
        def maybe_unscale(
            scaler: Any, optimizer: Any, factor: Any, found: Any, *args: Any, **kwargs: Any
        ) -> Any:
            if self.computes():
                return unscale(scaler, optimizer, factor, found, *args, **kwargs)
            return {found.device: found}

        @replaces(scaler_class, "update")
        def maybe_update(scaler: Any, new_scale: Any = None) -> None:
            stands_still = self._has_skipped and new_scale is None and scaler.is_enabled()
            update(scaler, float(scaler.get_scale()) if stands_still else new_scale)

    def before_backward(self, call: Backward, by_hand: list[Any]) -> None:
        self._journal.write("backward", forwards=self._forwards.reached_by(call))
        call.is_skipped = not self._forwards.computes()
        self._starts = self._starts or _copies(by_hand)

    def after_backward(self, call: Backward, by_hand: list[Any]) -> None:
        if call.accumulates and not call.is_skipped:
            self._keep_gradients([each for each in call.leaves if isinstance(each, torch.nn.Parameter)])
        for weight, gradient in self._gradients.values() if call.accumulates and call.is_skipped else ():
            if weight.grad is None and weight.requires_grad:
                with contextlib.suppress(RuntimeError):  # FSDP has given the weight another shape.
                    weight.grad = gradient
        self._versions = self._sum_versions()

    def gradients_ready(self, optimizer: Any, step: int, again: bool) -> None:
        self._checkpoints.before_update(step)
        self._noted.setdefault("edits", self._sum_versions() - self._versions)
        if again or not self._forwards.computes():
            return
        self._keep_gradients(weights := parameters_of(optimizer))
        pairs = [(weight.grad, weight) for weight in weights if weight.grad is not None]
        for gradient, _ in pairs if self._spec["wide"] else ():
            flush_to_zero(gradient)
        held = (
            each for state in optimizer.state.values() if isinstance(state, dict) for each in state.values()
        )
        self._noted["gradients"] = squares_of(gradient for gradient, _ in pairs)
        self._noted["slope"], self._noted["start"] = product_of(pairs), squares_of(map(local, weights))
        self._noted["state"] = squares_of(each for each in held if isinstance(each, torch.Tensor))
        self._starts = _copies(weights)

    def after_update(self, optimizer: Any, step: int, losses: list[Any]) -> None:
        fields, self._noted, self._has_skipped = self._noted, {}, not self._forwards.computes()
        if not self._has_skipped:
            fields |= self._updated(optimizer)
        if "scaler" in fields and not math.isfinite(
            fields.get("gradients", math.nan) + fields.get("slope", 0)
        ):
            self._chooser.overflows(step + 1)
        number = self._optimizers.setdefault(key := identify(optimizer), len(self._optimizers))
        # An optimizer that only holds others has no settings of its own.
        inner = [group for each in self._inner.get(id(optimizer), {}).values() for group in each.param_groups]
        fields |= {"settings": _settings(optimizer.param_groups) or _settings(inner), **process.rank()}
        fields |= {"by_hand": True} if isinstance(optimizer, ByHand) else {}
        self._journal.write("update", step=step + 1, optimizer=number, loss=total_of(losses), **fields)
        # As in the recorder, a step is over when those optimizers have updated that did in the one before.
        self._rounds = {each: self._rounds.get(each, set()) for each in (step - 1, step)}
        self._rounds[step].add(key)
        if is_over := self._rounds[step] >= self._rounds[step - 1]:
            self._chooser.ends(step + 1)
        self._forwards.can_skip, self.last_step = not isinstance(optimizer, ByHand), self._chooser.last
        self._forwards.update_ends(step + 1 + is_over)

    def _updated(self, optimizer: Any) -> dict[str, Any]:
        weights, starts, self._starts = list(map(local, parameters_of(optimizer))), self._starts, []
        pairs = [(now, start) for now, start in zip(weights, starts) if now.shape == start.shape]
        pairs = pairs if len(weights) == len(starts) else []
        moved = squares_of(now - start.get().to(now.device) for now, start in pairs)
        # An update by hand is found only after the next forward, which has then used it.
        is_damped = self._spec["damped"] and not isinstance(optimizer, ByHand)
        for now, start in pairs if is_damped else ():
            now.data.lerp_(start.get().to(now.device), 1 - _DAMPING)
        return {"update": moved, "weights": squares_of(weights, skip_masks=False), "damped": is_damped}

    def _sum_versions(self) -> int:
        """It grows with each change of a gradient in place, which a skipped step shows too."""
        return sum(gradient._version for _, gradient in self._gradients.values())

    def _keep_gradients(self, weights: list[Any]) -> None:
        self._gradients |= {
            id(weight): (weight, weight.grad) for weight in weights if weight.grad is not None
        }


def _copies(weights: list[Any]) -> list[Any]:
    return [Stashed(local(weight)) for weight in weights]


def _stop_compiling() -> None:
    after_import("torch._dynamo", lambda _: torch.compiler.set_stance("force_eager"))


def _settings(groups: list[dict[str, Any]]) -> dict[str, list[float]]:
    """Each hyperparameter's largest value, and its mean over the weights. Neither depends on the groups."""
    values: dict[str, list[tuple[float, int]]] = {}
    for group in groups:
        size = sum(weight.numel() for weight in group["params"])
        for name, text in hyperparameters(group).items() if size else ():
            value = float(text == "True") if text in ("True", "False") else float(text)
            values.setdefault(name, []).append((value, size))
    return {
        name: [max(own)[0], sum(value * size for value, size in own) / sum(size for _, size in own)]
        for name, own in values.items()
    }
