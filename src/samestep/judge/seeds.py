"""Adds seeds until there is a verdict on final quality, and says which runs stand for the reference."""

import dataclasses
from collections.abc import Sequence

from samestep.common.errors import UserError
from samestep.config.cases import REFERENCE, Question
from samestep.judge.convergence import judge_convergence
from samestep.judge.evidence import SeedsMissingError
from samestep.records.seed_runs import SeedRun
from samestep.verify.baselines import StoredBaseline
from samestep.verify.convergence.models import Convergence
from samestep.verify.convergence.statistics import LOOKS
from samestep.verify.models import Finding, Reason, Verdict, unknown

_AS_FINDING: dict[str, tuple[Verdict, Reason]] = {
    "better": ("equivalent", "ends_better"),
    "same": ("equivalent", "ends_as_well"),
    "worse": ("diverged", "ends_worse"),
    "inconclusive": ("inconclusive", "end_undecided"),
}


def over_seeds(
    old: Sequence[SeedRun], new: Sequence[SeedRun], question: Question, name: str, old_is_stored: bool = False
) -> Convergence:
    """Looks after so many seeds as the error rates allow. `name` is that of the side whose runs are new."""
    most, found = question.max_seeds or len(new), None
    for seeds in [*(each for each in LOOKS if each < most), most]:
        sides = [*(old if old_is_stored else old[:seeds])], [*new[:seeds]]
        if any(each.obstacle for side in sides for each in side):
            return judge_convergence(*sides, question)
        if len(new) < seeds or (len(old) < seeds and not old_is_stored):
            raise SeedsMissingError(
                dict.fromkeys([name] if old_is_stored else [REFERENCE, name], seeds), found
            )
        found = judge_convergence(*sides, question)
        # More seeds cannot help where there is no interval.
        if found.verdict != "inconclusive" or not found.margin:
            break
    assert found
    return found


def as_finding(
    old: Sequence[SeedRun] | StoredBaseline, new: Sequence[SeedRun], question: Question, name: str
) -> Finding:
    """`old` may be the baseline that holds the reference's runs."""
    is_stored = isinstance(old, StoredBaseline)
    runs = [*map(_without_times, old.seeds)] if isinstance(old, StoredBaseline) else old
    if is_stored and name == REFERENCE:
        question = dataclasses.replace(question, other="its baseline")
    try:
        found = over_seeds(runs, new, question, name, is_stored)
    except UserError as error:  # The other cases of the report are still judged.
        return unknown("end_undecided", "cannot be judged by its metric", str(error))
    verdict, reason = _AS_FINDING[found.verdict]
    details = found.details + ["The reference's runs are those of its baseline."] * (
        is_stored and name != REFERENCE
    )
    return Finding(verdict=verdict, reason=reason, summary=found.summary, details=details, convergence=found)


def obstacle_to_storing(runs: list[SeedRun], question: Question) -> Finding | None:
    """Why nothing could be judged against these runs."""
    found = as_finding(runs, runs, question, REFERENCE)
    if found.convergence and found.convergence.margin:
        return None
    return unknown(found.reason, found.summary, *found.details)


def _without_times(run: SeedRun) -> SeedRun:
    """Those of another day or machine cannot be set beside today's."""
    curves = {name: each.model_copy(update={"seconds": []}) for name, each in run.curves.items()}
    return run.model_copy(update={"curves": curves})
