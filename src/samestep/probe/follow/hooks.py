"""Starts a run that is followed."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..double.widening import Widening, widen_weights
from ..gradients import aside
from ..observer import Observer, give_up
from ..patching import after_import, replaces
from .figures import Figures
from .follower import Follower
from .journal import Journal


def install(folder: str, plan: dict[str, Any]) -> Observer:
    journal = Journal(folder)
    follower = Follower(journal, plan, folder)
    follower.install()
    follower.checkpoints.install()
    follower.forwards.install(aside(widen_weights) if plan["wide"] else lambda _: None)
    Figures(journal, lambda: follower.computes() or follower.forwards.has_evaluated).install()
    _watch_loaders(journal, follower)
    if plan["wide"]:
        Widening(functools.partial(give_up, folder)).install()
    elif not plan["compiled"]:
        after_import("torch._dynamo", lambda _: torch.compiler.set_stance("force_eager"))
    return follower


def _watch_loaders(journal: Journal, follower: Follower) -> None:
    original = _BaseDataLoaderIter.__next__

    @replaces(_BaseDataLoaderIter, "__next__")
    def __next__(iterator: Any) -> Any:
        batch = original(iterator)
        follower.forwards.looks_for_first &= not torch.is_grad_enabled()
        journal.write("batch", loader=id(iterator._dataset), number=iterator._num_yielded)
        return batch
