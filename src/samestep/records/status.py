"""Whether a run finished well enough to be compared, and if not, why."""

import math
from typing import Any, Literal, cast

from samestep.run.result import Run

Status = Literal[
    "ok",
    "crashed",
    "timeout",
    "out_of_memory",
    "empty",
    "short",
    "nonfinite",
    "unobserved",
    "untrained",
    "misplaced",
    "unreadable",
    "skipped",
    "cancelled",
    "refused",
]
STATUS_WORDS: dict[Status, str] = {
    "ok": "ok",
    "crashed": "crashed",
    "timeout": "timed out",
    "out_of_memory": "ran out of memory",
    "empty": "did not train",
    "short": "ended early",
    "nonfinite": "is not finite",
    "unobserved": "could not be observed",
    "untrained": "did not train",
    "misplaced": "ran elsewhere",
    "unreadable": "could not be read",
    "skipped": "was skipped",
    "cancelled": "was cancelled",
    "refused": "was stopped by protection",
}
_STEPS = {
    "optimizer": "an update of its weights",
    "batch": "a DataLoader's batch",
    "forward": "a forward through a module with weights",
}


def diagnose(run: Run, steps: int) -> tuple[Status, str]:
    """The run's status, and the cause if it is not ok."""
    trainers = run["trainers"]
    done = min((trainer["steps"] for trainer in trainers), default=0)
    if run["status"] != "completed":
        counted = run["step"] != "process" and run["status"] not in ("skipped", "cancelled", "refused")
        progress = f" (after {done} of {steps} steps)" if counted else ""
        return cast(Status, run["status"]), run["cause"] + progress
    if run["served"] is not None:
        from samestep.records import serving  # Here, because it imports pydantic, which takes 0.2 s.

        if flaw := serving.flaw(run):
            return "unreadable", flaw
    if run["step"] == "process":
        return "ok", ""
    if not trainers:
        return "empty", (
            f"it ended without {_STEPS[run['step']]}. If it did take one, its Python did not load "
            "the probe: see docs/limits.md#scripts"
        )
    if len({trainer["rank"] for trainer in trainers}) < len(trainers):
        return "unobserved", f"{len(trainers)} processes trained, and they are not the ranks of one job"
    if done < steps:
        return "short", f"it ended after {done} of {steps} steps"
    results = [trainer["result"] for trainer in trainers if trainer["result"]]
    if len(results) < (ranks := max(len(trainers), *(trainer["local_ranks"] for trainer in trainers))):
        return "unobserved", f"only {len(results)} of {ranks} ranks left a result"
    return _diagnose_numbers(results, steps) if run["step"] == "optimizer" else ("ok", "")


def _diagnose_numbers(results: list[Any], steps: int) -> tuple[Status, str]:
    for step, losses in enumerate(zip(*(result["losses"] for result in results), strict=False), 1):
        if set(losses) == {None}:
            return "unobserved", f"no loss was passed to backward in step {step}"
        if bad := [float(loss) for loss in losses if not math.isfinite(float(loss or 0))]:
            return "nonfinite", f"the loss is {bad[0]} at step {step}"
    if not all(result["weights_finite"] for result in results):
        return "nonfinite", f"the weights or buffers are not finite after step {steps}"
    if any(result["weights"] == result["initial_weights"] for result in results):
        return "untrained", f"no weight changed in {steps} steps, so they say nothing about training"
    return "ok", ""
