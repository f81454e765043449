"""The last gradients that were computed, which stand in for those of skipped steps."""

from __future__ import annotations

from typing import Any

from ..tensors import local


class StandIns:
    def __init__(self) -> None:
        self._gradients: dict[int, tuple[Any, Any]] = {}
        """With their weights."""
        self._witness: Any = None
        """The smallest weight. Its gradient shows whether the script has cleared them."""
        self._left: tuple[int, int] | None = None
        """The id and the version of that gradient, as the last backward left it."""
        self._versions = 0

    def keep(self, weights: list[Any]) -> None:
        self._gradients |= {
            id(weight): (weight, weight.grad) for weight in weights if weight.grad is not None
        }
        if self._witness is None or self._witness.grad is None:
            own = (weight for weight in weights if weight.grad is not None and not weight.grad.is_sparse)
            self._witness = min(own, key=lambda each: each.numel(), default=None)

    def release(self) -> None:
        """A model that is about to be computed will have gradients of its own, and may need their memory."""
        self._gradients = {key: each for key, each in self._gradients.items() if each[0].grad is not None}

    def hand_out(self) -> None:
        """In the place of a backward."""
        for weight, gradient in self._gradients.values():
            if weight.grad is None and weight.requires_grad:
                try:
                    weight.grad = gradient
                except RuntimeError:  # FSDP has given the weight another shape.
                    continue
        # One that was zeroed in place must not stay so, or the next zeroing would not show.
        if (gradient := self._seen()) is not None and self._left != (id(gradient), gradient._version):
            own = local(gradient)
            if not own.any():
                own.fill_(2.0**-10)

    def are_cleared(self) -> bool:
        """Whether the last backward's gradients are gone."""
        gradient = self._seen()
        return gradient is None or (
            self._left != (id(gradient), gradient._version) and not local(gradient).any()
        )

    def backward_ends(self) -> None:
        self._left = None if (gradient := self._seen()) is None else (id(gradient), gradient._version)
        self._versions = self._sum_versions()

    def edits(self) -> int:
        """How often a gradient was changed in place since then. A skipped step shows that too."""
        return self._sum_versions() - self._versions

    def _seen(self) -> Any:
        return None if self._witness is None else self._witness.grad

    def _sum_versions(self) -> int:
        return sum([gradient._version for _, gradient in self._gradients.values()])
