"""Reads a baseline of format version 1. No other code knows that shape."""

import base64
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from samestep.records.double import Array
from samestep.records.sketches import COPY, SKETCH_SIZE, SMALLEST_STATE

Json = dict[str, Any]

_WIDE: dict[str, Json] = {
    "double": {"wide": True},
    "undropped": {"wide": True, "dropout": False},
    "damped": {"wide": True, "damped": True, "dropout": False},
}
_FLOAT64_JITTER, _MOST_STEPS = 49, 200_000
_RENAMED = {"whole": "integers", "real": "floats"}


def from_version_1(fields: Json) -> Json:
    traces = [*_in_float64(fields.get("widened") or {}), *_in_open_loop(fields.get("trace"))]
    traces += map(_followed, fields.get("courses", []))
    traces += [{"spec": {"counted": True}, "work": fields["work"]}] if fields.get("work") else []
    return fields | {"format_version": 2, "traces": traces}


def _in_float64(widened: Json) -> Iterator[Json]:
    driven = widened.get("driven") if "bits" in (widened.get("driven") or {}) else None
    # A driven run has no dropout, and takes its first step from the initial weights.
    controls = {"double": widened.get("first_step"), "undropped": driven}
    for name, spec in _WIDE.items():
        if (double := widened.get(name)) and "weights" in double:
            yield {"spec": spec, "double": double, "distance": _distance(controls.get(name))}
            if double.get("noise"):
                yield {"spec": spec | {"jitter": _FLOAT64_JITTER}, "noise": double["noise"]}
    if driven:
        yield {"spec": {"wide": True, "driven": True, "dropout": False}, "distance": driven}


def _distance(rounding: Json | None) -> Json | None:
    """It does not say whether there was a scaler. One is likely wherever there is fp16."""
    return rounding and rounding | {"has_scaler": rounding["bits"] == 10}


def _followed(course: Json) -> Json:
    plan = course["plan"]
    own = {name: plan[name] for name in ("leading", "chosen", "forwards")}
    own |= {"stands_still": True, "single_steps": _MOST_STEPS}
    series = {
        re.sub(r"^(whole|real)\b", lambda old: _RENAMED[old[0]], name): each
        for name, each in course["series"].items()
    }
    # A script that updates by hand has no settings, and its pauses were put before their updates.
    is_by_hand = course["steps"] and not any(name.startswith("setting") for name in series)
    pauses = [
        each
        | {
            "after": each["after"] + bool(is_by_hand and 0 < each["after"] < course["steps"]),
            "validation": each["validation"]
            and {_RENAMED.get(key, key): value for key, value in each["validation"].items()},
        }
        for each in course["pauses"]
    ]
    end = course["end"] if course.get("has_true_end", True) else "stopped"
    spec = {
        "wide": plan["wide"],
        "damped": plan["damped"],
        "dropout": course["dropout"],
        "compiled": plan["wide"],
    }
    return {
        "spec": spec | {"plan": own},
        "course": course | {"plan": own, "series": series, "pauses": pauses, "end": end},
    }


def _floats(text: str, width: int = 1) -> Array:
    return np.frombuffer(base64.b64decode(text), "<f4").astype(float).reshape(-1, width)


def _in_open_loop(trace: Json | None) -> Iterator[Json]:
    if not trace:
        return
    noise, losses = trace["noise"], np.array([step["loss"] for step in trace["steps"]], float)
    state = {
        name: np.broadcast_to(_floats(each["values"], SKETCH_SIZE), (len(losses), SKETCH_SIZE))
        for name, each in trace["buffers"].items()
    }

    def rank(parameters: Json) -> Json:
        kinds = ("initial", "gradients", "updates")
        weights = {
            name: {"shape": each["shape"], **{kind: _floats(each[kind], SKETCH_SIZE) for kind in kinds}}
            for name, each in parameters.items()
        }
        return {"weights": weights, "state": {_state_name(name): rows for name, rows in state.items()}}

    def errors(distances: Json, rows: dict[str, Array], floor: float = 0) -> Json:
        with np.errstate(all="ignore"):
            shares = {
                _state_name(name): _floats(each)[:, 0] / (np.linalg.norm(rows[name], axis=1) + floor)
                for name, each in distances.items()
            }
        return {"overall": np.full(len(losses), np.nan), "by_tensor": shares}

    others = {int(number): own for number, own in trace.get("other_ranks", {}).items()}
    ranks = [
        rank(trace["parameters"] | others.get(number, {})) for number in range(1 + max(others, default=0))
    ]
    parameters, weights = trace["parameters"].values(), ranks[0]["weights"]
    precision = {
        "bits": trace["bits"],
        "weight_bits": min(each["bits"] for each in parameters),
        "layer_bits": min(each["initial_bits"] for each in parameters),
        "has_scaler": trace["bits"] == 10,
    }
    rates = [f"{rate:.6g}" for rate in trace.get("dropout", [])]
    yield {
        "spec": {"driven": True},
        "sketches": precision | {"losses": losses, "ranks": ranks, "dropout": rates},
    }
    distance = {
        kind: errors(noise[kind], {name: each[kind] for name, each in weights.items()})
        for kind in ("gradients", "updates")
    }
    distance["state"] = distance["copies"] = errors(noise["buffers"], state, SMALLEST_STATE)
    jitter = {"driven": True, "jitter": 20 if trace["bits"] == 23 else trace["bits"]}
    yield {
        "spec": jitter,
        "distance": precision | distance | {"losses": _floats(noise["losses"])[:, 0] / np.abs(losses).max()},
    }


def _state_name(name: str) -> str:
    return re.sub(r"^copy1\.", COPY, name)
