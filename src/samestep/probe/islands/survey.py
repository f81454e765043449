"""Notes the dtypes that kernels get in the ordinary run.

A kernel that checks no dtype reads any other as garbage. So the wide run must know one that is right.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..observer import Observer
from ..patching import uncompiled, untraced
from . import entries


class Survey(Observer):
    needs_every_step = False

    def __init__(self) -> None:
        self._narrowest: dict[str, list[Any]] = {}
        self._note, self._is_on = untraced(self._keep), True
        entries.watch(self._called, self._called, self._called)

    def result(self) -> dict[str, Any]:
        self._is_on = False
        found = self._narrowest.items()
        return {"dtypes": {key: [str(each).removeprefix("torch.") for each in own] for key, own in found}}

    @uncompiled
    def _called(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self._is_on:
            self._note(name, args, kwargs)
        return function(*args, **kwargs)

    def _keep(self, name: str, args: Any, kwargs: Any) -> None:
        if dtypes := entries.dtypes_in(args, kwargs):
            known = self._narrowest.get(key := entries.signature(name, dtypes), dtypes)
            self._narrowest[key] = min(known, dtypes, key=lambda own: sum(each.itemsize for each in own))
