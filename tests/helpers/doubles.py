"""Made-up runs in float64 of a model with two layers, for tests that run no training."""

import numpy as np
from traces import LAYERS, LOSSES, NAMES

from samestep.records.double import Double, Errors, Rounding, Stage, Weight, Widened


def totals(rows, seed, scale=1.0):
    """Of tensors with norm 1, times the scale: one number, or one for each row."""
    sums = np.random.default_rng(seed).uniform(0.3, 0.7, size=(rows, 2))
    return np.hstack([sums, np.ones((rows, 1))]) * np.reshape(scale, (-1, 1)) ** [1, 1, 2]


def double(steps=6, *, only=None, gradient_scale=1.0, update_scale=1.0, noise=1e-15, rate="0.1"):
    """The scales apply to both weights, or to the one that `only` names."""

    def weight(i, name):
        scales = (gradient_scale, update_scale) if only in (None, name) else (1.0, 1.0)
        gradients = totals(steps, (i, 1), scales[0])
        return Weight(
            name=name,
            size=16,
            initial=totals(1, (i, 0)),
            gradients=gradients,
            raw=gradients[:, 2],
            updates=totals(steps, (i, 2), 0.01 * np.multiply(*scales)),
            stages=[0] * steps,
            groups=[0] * steps,
        )

    stage = {"dropout": {}, "masks": [], "limits": [], "norms": [], "backwards": 1, "groups": [{"lr": rate}]}
    seen = dict.fromkeys(LAYERS, (1.0, 2.0))
    return Double(
        version=1,
        ranks=1,
        halves=0,
        steps=[[Stage(loss=loss, seen=seen, **stage)] for loss in np.resize(LOSSES, steps)],
        weights=[weight(i, name) for i, name in enumerate(NAMES)],
        untrained={},
        settings={},
        noise=None if noise is None else np.full(steps, noise),
    )


def rounding(steps, gradients=1e-7, updates=1e-7, bits=23, losses=1e-8, layer_bits=23):
    """The errors are one number, or one for each step."""

    def errors(values):
        rows = np.resize(values, steps)
        return Errors(overall=rows, by_tensor=dict.fromkeys(NAMES, rows))

    losses = np.full(steps, losses)
    return Rounding(
        bits=bits,
        weight_bits=23,
        layer_bits=layer_bits,
        gradients=errors(gradients),
        updates=errors(updates),
        losses=losses,
    )


def widened(run=None, **errors):
    return Widened(double=run or double(), first_step=rounding(1, **errors), driven=rounding(6, **errors))
