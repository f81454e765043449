"""Notes each batch that a DataLoader hands over, and shows it to the chooser with its labels."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from .. import taps
from ..gradients import aside
from ..modes.choosing import Chooser
from ..tensors import tensors_in
from .forwards import Forwards

_MOST_WAITING = 64


def watch_batches(forwards: Forwards, chooser: Chooser) -> None:
    passes = itertools.count(1)

    @aside
    def choose_by(batch: Any) -> None:
        for name, tensor in tensors_in(batch):
            chooser.sees(("batch", name), tensor, forwards.step)

    def batch_comes(iterator: Any, batch: Any) -> None:
        number, may_train = iterator._num_yielded, torch.is_grad_enabled()
        forwards.looks_for_first &= not may_train
        if number == 1:
            iterator._samestep_pass = next(passes)
        if number == 1 and may_train:
            chooser.happens("epoch", forwards.step)
        if may_train and chooser.chooses:
            choose_by(batch)
        # In a block, only the first batch of a pass has its number.
        is_alike = number > 1 and chooser.is_in_a_block(forwards.step)
        own = getattr(iterator, "_samestep_pass", 0), id(iterator._dataset), 0 if is_alike else number
        forwards.batches = [*forwards.batches[-_MOST_WAITING:], own]

    taps.watch_loaders(batch_comes)
