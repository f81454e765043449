"""Runs a script as on a card that it fills: `python full_card.py SCRIPT ARGUMENT...`.

The scripts are too small for a real limit, so this stands in for one. An update has room for 1.25 times the
memory that weights in float32 need.
"""

import runpy
import sys

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook


def allocate(optimizer, *_):
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    if sum(each.nbytes for each in weights) > 1.25 * 4 * sum(each.numel() for each in weights):
        raise torch.OutOfMemoryError("CUDA out of memory")


register_optimizer_step_pre_hook(allocate)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
