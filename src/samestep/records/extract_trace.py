"""From what the launcher saw of an open-loop run to a trace."""

import math
from typing import Any

import numpy as np

from samestep.records.extract import mean
from samestep.records.status import diagnose
from samestep.records.trace import Buffer, Obstacle, Parameter, Trace, TraceResult, TraceStep
from samestep.run.result import Run

Json = dict[str, Any]


def extract_trace(run: Run, steps: int) -> TraceResult:
    if run["gave_up"]:
        return _obstacle(f"cannot be traced in open loop: {run['gave_up']}")
    status, cause = diagnose(run, steps)
    # Numbers that are not finite, and weights that never move, are for the comparison to find.
    if status not in ("ok", "nonfinite", "untrained"):
        details = [f"| {line}" for line in run["log_tail"][-5:]]
        return _obstacle(f"failed in open loop: {cause}", details)
    results = [trainer["result"] for trainer in run["trainers"]]
    first, *others = ranks = [result["trace"] for result in results]
    if any(len(each["trace"]["steps"]) != steps or None in each["losses"] for each in results):
        return _obstacle("cannot be traced in open loop: some of its steps have no loss or no update")
    if any(rank["parameters"].keys() != first["parameters"].keys() for rank in others):
        return _obstacle("cannot be traced in open loop: its ranks hold different parts of the model")
    overflowed = [any(rank["steps"][i]["overflowed"] for rank in ranks) for i in range(steps)]
    differing = {
        i: {
            name: _parameter(fields, overflowed)
            for name, fields in rank["parameters"].items()
            # By their text, in which NaN equals itself.
            if str(fields) != str(first["parameters"][name])
        }
        for i, rank in enumerate(others, 1)
    }
    return Trace(
        version=first["version"],
        bits=min(rank["bits"] for rank in ranks),
        loss_bits=first["loss_bits"],
        steps=[
            _step([float(result["losses"][i]) for result in results], [rank["steps"][i] for rank in ranks])
            for i in range(steps)
        ],
        parameters={name: _parameter(fields, overflowed) for name, fields in first["parameters"].items()},
        dropout=first["dropout"],
        other_ranks={rank: parameters for rank, parameters in differing.items() if parameters},
        buffers={name: _buffer(fields) for name, fields in first["buffers"].items()},
    )


def _obstacle(summary: str, details: list[str] | None = None) -> Obstacle:
    return Obstacle(reason="not_traceable", summary=summary, details=details or [])


def _step(losses: list[float], ranks: list[Json]) -> TraceStep:
    def total(kind: str) -> dict[str, Any]:
        shared = [name for name in ranks[0][kind] if all(name in rank[kind] for rank in ranks)]
        return {name: sum(np.array(rank[kind][name], float) for rank in ranks) for name in shared}

    watched = all(rank["draws"] is not None for rank in ranks)
    clipping = list(map(float, ranks[0]["clipping"]))
    return TraceStep(
        loss=mean(tuple(losses)),
        inputs=total("inputs"),
        outputs={name: float(size) for name, size in total("outputs").items()},
        draws=[draw for rank in ranks for draw in rank["draws"]] if watched else None,
        clipping=clipping if all(map(math.isfinite, clipping)) else [],
    )


def _parameter(fields: Json, overflowed: list[bool]) -> Parameter:
    gradients = np.array(fields["gradients"], float)
    gradients[overflowed] = np.nan
    return Parameter.model_validate({**fields, "gradients": gradients})


def _buffer(fields: Json) -> Buffer:
    is_constant = len(set(map(str, fields["values"]))) == 1
    return Buffer.model_validate({**fields, "values": fields["values"][:1]} if is_constant else fields)
