"""Finds the metric by which two sides' runs are compared, and which way it gets better."""

import re

from samestep.common.errors import UserError, did_you_mean
from samestep.config.cases import Direction, Question
from samestep.logs import names
from samestep.records.seed_runs import TRAINING_LOSS, SeedRun

_LOWER = re.compile(r"loss|(^|_)(ppl|perplexity|err|error|mse|mae|rmse|nll|bpc|bpb|wer|cer|fid|ce)(_|$)")
_HIGHER = re.compile(
    r"(^|_)(acc|accuracy|f1|auc|auroc|score|top|prec|precision|recall|bleu|rouge\w?|map|m?iou|dice|psnr|ssim|"
    r"reward|return)\d*(_|$)"
)
_OF_THE_PAST = re.compile(r"(^|_)(best|min|max)(_|$)")


def chosen_metric(runs: list[SeedRun], question: Question) -> str:
    """Among those that all the runs have: the one asked for, a validation loss, or the training loss."""
    shared = [name for name in runs[0].curves if all(name in each.curves for each in runs)]
    option = question.option("metric")
    if asked := question.metric:
        if found := names.find(shared, [names.plain(asked), f"val_{names.plain(asked)}"]):
            return found
        hint = did_you_mean(names.plain(asked), shared) or f" All have: {', '.join(shared) or 'nothing'}."
        raise UserError(f"{option}: not every run has {asked!r}.{hint}")
    losses = (each for each in shared if names.is_validation(each) and not _OF_THE_PAST.search(each))
    if found := next(iter(names.losses(losses)), TRAINING_LOSS if TRAINING_LOSS in shared else None):
        return found
    raise UserError(f"The runs have no loss in common. {option} takes one of: {', '.join(shared) or 'none'}.")


def direction_of(metric: str, question: Question) -> Direction:
    if not (question.better or _LOWER.search(metric) or _HIGHER.search(metric)):
        raise UserError(
            f"Say with {question.option('better')} whether a lower or a higher {metric} is better."
        )
    return question.better or ("lower" if _LOWER.search(metric) else "higher")
