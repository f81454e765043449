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
    """The one asked for, a validation loss, the training loss, or a validation figure. A run may lack it."""
    known, option = [*dict.fromkeys(name for each in runs for name in each.curves)], question.option("metric")
    if asked := question.metric:
        if found := names.find(known, [names.plain(asked), f"val_{names.plain(asked)}"]):
            return found
        hint = did_you_mean(names.plain(asked), known) or f" They have: {', '.join(known) or 'nothing'}."
        raise UserError(f"{option}: no run has {asked!r}.{hint}")
    figures = validation_figures(runs)
    if found := next(iter([*names.losses(figures), *{TRAINING_LOSS} & {*known}, *figures]), None):
        return found
    raise UserError(f"The runs have no loss. {option} takes one of: {', '.join(known) or 'none'}.")


def validation_figures(runs: list[SeedRun]) -> list[str]:
    """Those of which it is known which way they get better."""
    known = dict.fromkeys(name for each in runs for name in each.curves)
    own = (each for each in known if names.is_validation(each) and not _OF_THE_PAST.search(each))
    return [each for each in own if _LOWER.search(each) or _HIGHER.search(each)]


def direction_of(metric: str, question: Question) -> Direction:
    if not (question.better or _LOWER.search(metric) or _HIGHER.search(metric)):
        raise UserError(
            f"Say with {question.option('better')} whether a lower or a higher {metric} is better."
        )
    return question.better or ("lower" if _LOWER.search(metric) else "higher")
