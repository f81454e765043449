"""Turns what the launcher saw of a run with a spec into its trace."""

from typing import Any

import numpy as np

from samestep.records.extract import extract
from samestep.records.extract_course import extract_course
from samestep.records.extract_double import extract_double
from samestep.records.sketches import Rank, Sketches
from samestep.records.status import diagnose
from samestep.records.trace import Trace
from samestep.records.work import extract_profile
from samestep.run.result import Run
from samestep.run.spec import Spec


def first_steps_of(run: Run, steps: int) -> Run:
    """The run as it was after its first steps. How it ended later is for its course to say."""
    results = [each["result"] for each in run["trainers"]]
    is_past = bool(results) and all(each and len(each["losses"]) == steps for each in results)
    has_ended_badly = run["status"] in ("crashed", "timeout", "out_of_memory", "refused")
    return {**run, "status": "completed", "cause": ""} if is_past and has_ended_badly else run


def extract_trace(run: Run, spec: Spec, steps: int) -> Trace:
    """`steps` are the first steps, of which a script that ends sooner has fewer."""
    has_asserted = run["status"] == "crashed" and any("AssertionError" in line for line in run["log_tail"])
    fields: dict[str, Any] = {"spec": spec, "starts": run.get("starts", 1), "has_asserted": has_asserted}
    fields["lacked_memory"] = run["status"] == "out_of_memory"
    if run["status"] == "refused":
        return Trace(**fields, refusal=run["cause"])
    if spec.counted:
        profile = extract_profile(run)
        return Trace(
            **fields, work=profile and profile.work, failure="" if profile else "it was not profiled"
        )
    fields["course"] = extract_course(run, spec.plan) if spec.plan else None
    fields |= {"look": run.get("look", []), "uses": run.get("uses", []), "sources": run.get("sources", {})}
    first = first_steps_of(run, steps)
    taken = min([steps, *(each["steps"] for each in first["trainers"])])
    status, cause = diagnose(first, taken if first["status"] == "completed" else steps)
    # Numbers that are not finite, and weights that never move, are for the comparison to find.
    if status not in ("ok", "nonfinite", "untrained"):
        return Trace(**fields, failure=run["gave_up"] or cause)
    results = [each["result"] for each in first["trainers"]]
    fields["dtypes"] = {name: own for each in results for name, own in each.get("dtypes", {}).items()}
    if spec.wide and "double" in results[0]:
        ranks = [each["double"] for each in results]
        if any(len(rank["steps"]) != taken or not all(rank["steps"]) for rank in ranks):
            return Trace(**fields, failure="some of its steps have no update")
        fields["double"] = extract_double(ranks, spec.width)
    if "sketches" in results[0]:
        losses = extract(first, taken, timed=False, warmup=0, samples_per_step=None).losses
        fields["sketches"] = _sketches([each["sketches"] for each in results], losses)
    return Trace(**fields)


def _sketches(ranks: list[dict[str, Any]], losses: list[float]) -> Sketches:
    return Sketches(
        **{name: min(each[name] for each in ranks) for name in ("bits", "weight_bits", "layer_bits")},
        has_scaler=any(each["has_scaler"] for each in ranks),
        dropout=ranks[0]["dropout"],
        masks=sum(each["masks"] for each in ranks),
        losses=np.array(losses),
        ranks=[*map(Rank.model_validate, ranks)],
    )
