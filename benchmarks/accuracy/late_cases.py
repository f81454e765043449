"""Bugs that leave the first 12 steps bit for bit unchanged, harmless changes, and faulty resumes.

A side whose words include `ddp` is started with torchrun and 2 ranks. `long` on both sides gives 20 times as
many steps.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    script: str
    change: str
    """Words that only the candidate has."""
    phase: str | None
    """Where the bug first acts, or "length" if the run ends early. None if the change is harmless."""
    both: str = ""
    """Words that both sides have."""


PLAIN, TRAINER, LIGHTNING = "plain.py", "with_trainer.py", "with_lightning.py"

LATE_BUGS = [
    Case(PLAIN, "schedule-counts-micro-batches", "optimizer"),
    Case(PLAIN, "no-rate-floor", "optimizer"),
    Case(PLAIN, "inverted-cosine", "optimizer"),
    Case(PLAIN, "optimizer-rebuilt", "optimizer"),
    Case(PLAIN, "ema-not-swapped-back", "optimizer"),
    Case(PLAIN, "no-set-epoch", "data"),
    Case(PLAIN, "no-set-epoch", "data", both="ddp"),
    Case(PLAIN, "last-batch-dropped", "data"),
    Case(PLAIN, "last-window-dropped", "data"),
    Case(PLAIN, "left-in-eval", "forward"),
    Case(PLAIN, "short-window-underweighted", "forward"),
    Case(PLAIN, "z-loss-starts-late", "forward"),
    Case(PLAIN, "unfrozen-late", "backward", both="frozen-stem"),
    Case(PLAIN, "dropout-in-validation", "validation"),
    Case(PLAIN, "augmented-validation", "validation"),
    Case(PLAIN, "mean-of-batch-means", "validation"),
    Case(PLAIN, "validation-without-ema", "validation"),
    Case(PLAIN, "ema-decay", "validation"),
    Case(PLAIN, "one-epoch-short", "length"),
    Case(TRAINER, "linear-decay", "optimizer"),
    Case(TRAINER, "rate-floor", "optimizer"),
    Case(TRAINER, "whole-cosine-cycle", "optimizer"),
    Case(TRAINER, "moments-cleared", "optimizer"),
    Case(TRAINER, "shuffled-once", "data"),
    Case(TRAINER, "unfrozen-early", "backward", both="frozen-embeddings"),
    Case(TRAINER, "dropout-in-validation", "validation"),
    Case(TRAINER, "validation-on-training-data", "validation"),
    # The training set is a whole number of batches, so only the validation loses one.
    Case(TRAINER, "drop-last", "validation", both="validation-batch"),
    Case(TRAINER, "perplexity-in-base-2", "validation"),
    Case(TRAINER, "one-epoch-short", "length"),
    Case(LIGHTNING, "schedule-counts-micro-batches", "optimizer"),
    Case(LIGHTNING, "schedule-restarts", "optimizer"),
    Case(LIGHTNING, "inverted-cosine", "optimizer"),
    Case(LIGHTNING, "shuffled-once", "data"),
    Case(LIGHTNING, "last-window-dropped", "data"),
    Case(LIGHTNING, "left-in-eval", "forward"),
    Case(LIGHTNING, "auxiliary-weight-stays", "forward"),
    Case(LIGHTNING, "dropout-in-validation", "validation"),
    Case(LIGHTNING, "mean-of-batch-means", "validation"),
    Case(LIGHTNING, "validation-cut-short", "validation"),
    Case(LIGHTNING, "stale-max-steps", "length"),
]

# Cutting a batch another way draws other dropout masks.
HARMLESS = [
    Case(script, change, None, both)
    for script in (PLAIN, TRAINER, LIGHTNING)
    for change, both in [
        ("small-micro-batches", "no-dropout"),
        ("ddp", "no-dropout"),
        ("workers", ""),
        ("log-often", ""),
        ("checkpoint-rarely", ""),
        ("validation-batch", ""),
        ("fused", ""),
    ]
]

# Words for plain.py beside `resume`, and what each loses. `forget-scaler` needs `scaler` in both commands.
# The scale is a power of two, so in fp32 its loss changes no weight; with `fp16` too, other steps overflow.
RESUME_FAULTS = {
    "forget-weights": "weights",
    "forget-optimizer": "optimizer state",
    "forget-schedule": "schedule",
    "forget-scaler": "scaler",
    "forget-random-state": "random state",
    "forget-position": "position in the data",
}
