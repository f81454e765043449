"""Makes the runs in float64 that a verdict asks for, and no others."""

from collections.abc import Callable, Sequence
from typing import Any

from samestep.measure.runs import Named, Runs
from samestep.records.double import Double, Failure, Operator, Rounding, Widened
from samestep.records.extract_double import extract_double, extract_rounding
from samestep.run.job import Watch
from samestep.run.result import Run
from samestep.verify.double.differences import Differences
from samestep.verify.double.verdict import Need, judge_doubles


class Doubling:
    def __init__(self, runs: Runs, ordinary: Callable[[str], Run]) -> None:
        """`ordinary` gives a side's ordinary run."""
        self._runs, self._ordinary = runs, ordinary

    def compare(self, expected: Named | Widened, actual: Named) -> tuple[Widened, Widened]:
        """The expected side may be a baseline, of which nothing more can be run."""
        sides = [expected, actual] if isinstance(expected, tuple) else [actual]
        known, done = self._first(sides), []
        while True:
            old, new = known if isinstance(expected, tuple) else (expected, *known)
            need = judge_doubles(old, new, "")
            if not isinstance(need, Need) or need.what == "open_loop" or (need.what, need.undropped) in done:
                return old, new
            done.append((need.what, need.undropped))
            if need.what == "driven":
                known = self._driven(sides, known)
            elif need.what == "undropped" and actual[1].remedies:
                known = self._undropped(sides, known)
            elif need.what == "repeat" and isinstance(expected, tuple):
                known = self._repeated(sides, known, need)

    def for_baseline(self, side: Named) -> Widened:
        """With all that a later comparison may ask of it."""
        if isinstance((known := self._first([side]))[0].double, Failure):
            return known[0]
        if side[1].remedies and side[1].dropout and any(stage.dropout for stage in known[0].double.steps[0]):
            known = self._repeated([side], self._undropped([side], known), Need("repeat", "", undropped=True))
        return self._driven([side], self._repeated([side], known, Need("repeat", "")))[0]

    def _first(self, sides: Sequence[Named]) -> list[Widened]:
        found = []
        for (name, job), run in zip(
            sides, self._runs.make(*((side, {"watch": Watch()}) for side in sides)), strict=True
        ):
            first = extract_rounding(self._ordinary(name), run, job.steps)
            double = extract_double(run, job.steps)
            found.append(Widened(double=double, first_step=first if isinstance(first, Rounding) else None))
        return found

    def _undropped(self, sides: Sequence[Named], known: list[Widened]) -> list[Widened]:
        runs = self._runs.make(*((side, {"watch": Watch(), "dropout": False}) for side in sides))
        return [
            each.model_copy(update={"undropped": extract_double(run, job.steps)})
            for each, run, (_, job) in zip(known, runs, sides, strict=True)
        ]

    def _driven(self, sides: Sequence[Named], known: list[Widened]) -> list[Widened]:
        """Without dropout, whose masks depend on the dtype and on compilation."""
        wanted = [
            (side, {"watch": Watch(wide, driven=True), "dropout": False})
            for side in sides
            for wide in (False, True)
        ]
        runs = self._runs.make(*wanted)
        return [
            each.model_copy(
                update={"driven": extract_rounding(runs[2 * i], runs[2 * i + 1], sides[i][1].steps)}
            )
            for i, each in enumerate(known)
        ]

    def _repeated(self, sides: Sequence[Named], known: list[Widened], need: Need) -> list[Widened]:
        """Jitters the expected side, to learn its noise. Both list the operators of the suspect step."""
        field, both = "undropped" if need.undropped else "double", need.step is not None
        fields: dict[str, Any] = {"dropout": False} if need.undropped else {}
        wanted = [
            (side, {**fields, "watch": Watch(jitter=not i, focus=need.step)}) for i, side in enumerate(sides)
        ]
        runs = self._runs.make(*(wanted if both else wanted[:1]))
        again = [extract_double(run, sides[0][1].steps) for run in runs]
        updates: list[dict[str, Any]] = [{"operators": _operators(each, need.step)} for each in again]
        if isinstance(first := getattr(known[0], field), Double):
            is_whole = isinstance(again[0], Double) and again[0].weights and first.weights
            noise = {"noise": Differences(first, again[0]).largest()} if is_whole else None  # type: ignore[arg-type]
            updates[0][field] = (
                first.model_copy(update=noise) if noise else Failure(cause="a second run failed")
            )
        return [each.model_copy(update=update) for each, update in zip(known, [*updates, {}], strict=False)]


def _operators(run: Double | Failure, step: int | None) -> list[Operator] | None:
    if isinstance(run, Failure) or step is None:
        return None
    return [operator for stage in run.steps[step] for operator in stage.operators]
