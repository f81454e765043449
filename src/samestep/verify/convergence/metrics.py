"""Finds the metric by which two sides' runs are compared, and which way it gets better."""

import re

from samestep.common.errors import UserError, did_you_mean
from samestep.logs import names
from samestep.records.seed_runs import TRAINING_LOSS, SeedRun
from samestep.verify.convergence.models import Direction

_LOWER = re.compile(r"loss|(^|_)(ppl|perplexity|err|error|mse|mae|rmse|nll|bpc|bpb|wer|cer|fid|ce)(_|$)")
_HIGHER = re.compile(
    r"(^|_)(acc|accuracy|f1|auc|auroc|score|top|prec|precision|recall|bleu|rouge\w?|map|m?iou|dice|psnr|ssim|"
    r"reward|return)\d*(_|$)"
)
_OF_THE_PAST = re.compile(r"(^|_)(best|min|max)(_|$)")


def chosen_metric(runs: list[SeedRun], asked: str | None) -> str:
    """Among those that all the runs have: the one asked for, a validation loss, or the training loss."""
    shared = [name for name in runs[0].curves if all(name in each.curves for each in runs)]
    if asked:
        if found := names.find(shared, [names.plain(asked), f"val_{names.plain(asked)}"]):
            return found
        hint = did_you_mean(names.plain(asked), shared) or f" All have: {', '.join(shared) or 'nothing'}."
        raise UserError(f"--metric: not every run has {asked!r}.{hint}")
    losses = (each for each in shared if names.is_validation(each) and not _OF_THE_PAST.search(each))
    if found := next(iter(names.losses(losses)), TRAINING_LOSS if TRAINING_LOSS in shared else None):
        return found
    raise UserError(f"The runs have no loss in common. --metric takes one of: {', '.join(shared) or 'none'}.")


def direction_of(metric: str, given: Direction | None) -> Direction:
    if not (given or _LOWER.search(metric) or _HIGHER.search(metric)):
        raise UserError(f"--metric: say which values of {metric} are better, with --better lower or higher.")
    return given or ("lower" if _LOWER.search(metric) else "higher")
