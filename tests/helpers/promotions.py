"""Stores made-up records as baselines, in a real DVC repository."""

from records import verdict

from samestep.baselines import update
from samestep.baselines.fetch import fetch, read_shelf


def promote(root, run, accept=None, cases=("default",)):
    """As the reference of each of these cases of the suite s."""
    runs = [f"s/{case}/reference" for case in cases]
    damage = fetch(root, runs)
    judged = [
        verdict(run, baselines=read_shelf(root, run_id, damage)).model_copy(update={"name": case})
        for case, run_id in zip(cases, runs, strict=True)
    ]
    update.apply(root, update.changes(judged, {}), accept)
