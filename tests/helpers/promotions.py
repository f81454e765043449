"""Stores made-up records as baselines, in a real DVC repository."""

from records import verdict

from samestep.baselines import update
from samestep.baselines.fetch import fetch
from samestep.baselines.store import Store
from samestep.judge.promotion import changes


def fetched(root, run_id="s/default/reference"):
    return fetch(root, Store(root), run_id)


def promote(root, run, accept=None, cases=("default",)):
    """As the reference of each of these cases of the suite s."""
    judged = [
        verdict(run, baselines=fetched(root, f"s/{case}/reference")).model_copy(update={"name": case})
        for case in cases
    ]
    update.apply(root, [each for case in judged for each in changes(case, {})], accept)
