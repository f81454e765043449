"""The keys of suites whose timings are their result: topology, sweep and serving."""

import dataclasses
import math

from samestep.config.cases import Case, Cell
from samestep.config.matrix import cell_name, own_axes
from samestep.config.models import Suite
from samestep.config.source import Place
from samestep.run.job import Topology

_MOST_STEPS = 1_000_000


def steps(suite: Suite, samples_per_step: int | None) -> int:
    if not suite.sweep or not samples_per_step:
        return suite.steps
    samples = suite.sweep.epoch_samples
    epoch = math.ceil(samples / samples_per_step) if samples else suite.steps - suite.warmup
    return suite.warmup + suite.sweep.epochs * epoch


def check(suite: Suite, place: Place) -> None:
    def refuse(key: str, condition: object, complaint: str) -> None:
        if condition:
            raise place.at(key).error(complaint)

    def anyone_has(*keys: str) -> bool:
        return any(getattr(owner, key, None) for owner in (suite, *suite.sides.values()) for key in keys)

    given = suite.model_fields_set
    for axis in own_axes(suite):
        key = "topology" if axis == "topology" and suite.topology else "sweep"
        refuse(key, any(axis in grid for grid in suite.matrix), f"sets {axis}, and so does the matrix.")
    refuse("topology", len(set(suite.topology)) < len(suite.topology), "names one twice.")
    refuse("topology", suite.topology and anyone_has("gpus"), "decides the number of GPUs. Remove `gpus`.")
    compares_speeds = suite.topology[1:] or (suite.topology and suite.sweep)
    complaint = 'needs `samples_per_step` to compare speeds, such as "32 * {ranks}".'
    refuse("topology", compares_speeds and not suite.samples_per_step, complaint)
    spreads = any(Topology.parse(name).nodes > 1 for name in suite.topology)
    takes_turns = anyone_has("speed") or (suite.candidates and suite.step_is != "optimizer")
    complaint = "has several nodes, and sides can take turns on one only. Put `speed` in a suite of its own."
    refuse("topology", spreads and takes_turns, complaint)
    refuse("loopback", suite.loopback and not suite.topology, "needs a `topology`.")
    if sweep := suite.sweep:
        refuse("sweep", sweep.last < sweep.first, "has its `last` below its `first`.")
        most, fewest = steps(suite, sweep.first), steps(suite, sweep.last)
        refuse("sweep", most > _MOST_STEPS, f"asks for over {_MOST_STEPS:,} steps.")
        refuse("sweep", fewest < 2, "would run one step. Give it a warm-up, or more epochs.")
        refuse("sweep", sweep.epoch_samples and "steps" in given, "decides the steps. Remove `steps`.")
    if suite.measures:
        refuse("timed", not suite.timed, "must be true, because this suite's timings are its result.")
        key = "serving" if suite.serving else "sweep" if suite.sweep else "topology"
        refuse(key, anyone_has("log", "read_output"), "does not go with `log` or `read_output`.")
        refuse("step_is", suite.step_is == "process", f"must be a step that the probe sees, for `{key}`.")
    refuse("repeats", suite.repeats > 1 and anyone_has("log", "read_output"), "does not go with logs.")
    refuse("rev", anyone_has("rev") and anyone_has("log"), "does not go with `log`.")
    if suite.serving:
        for key in ("speed", "numerics", "sweep", "topology"):
            refuse("serving", anyone_has(key), f"does not go with `{key}`.")
        for key in sorted({"steps", "step_is", "warmup"} & given):
            refuse(key, True, "does not apply to a server, whose command decides what is sent.")
        refuse("baseline", suite.baseline and "baseline" in given, "needs an optimizer.")


def chained(cases: list[Case]) -> list[Case]:
    """Gives each side of a sweep the id of its run at the previous size."""
    latest: dict[tuple[str, str], Case] = {}
    linked = []
    for case in cases:
        if case.swept:
            group = case.suite, cell_name(without(case.variables, case.swept))
            before, latest[group] = latest.get(group), case
            if before:
                sides = [dataclasses.replace(side, smaller=before.run_id(side)) for side in case.sides]
                case = dataclasses.replace(case, sides=sides)
        linked.append(case)
    return linked


def without(cell: Cell, variable: str) -> Cell:
    return {name: value for name, value in cell.items() if name != variable}
