"""Makes the runs in float64 that a verdict asks for, and no others."""

from collections.abc import Callable, Sequence
from typing import Any

from samestep.measure.runs import NO_ASSERTIONS, Named, Runs
from samestep.records.double import Double, Failure, Operator, Rounding, Widened
from samestep.records.extract_double import extract_double, extract_rounding
from samestep.run.job import Job, Watch
from samestep.run.result import Run
from samestep.verify.double.differences import Differences
from samestep.verify.double.mathematics import steps_to_judge
from samestep.verify.double.verdict import Need, Which, judge_doubles


class Doubling:
    def __init__(self, runs: Runs, ordinary: Callable[[str], Run]) -> None:
        """`ordinary` gives a side's ordinary run."""
        self._runs, self._ordinary = runs, ordinary
        self._asserting: list[Job] = []

    def compare(self, expected: Named | Widened, actual: Named) -> tuple[Widened, Widened]:
        """The expected side may be a baseline, of which nothing more can be run."""
        sides = [expected, actual] if isinstance(expected, tuple) else [actual]
        known, done = self._first(sides), []
        while True:
            old, new = known if isinstance(expected, tuple) else (expected, *known)
            need = judge_doubles(old, new, "")
            if not isinstance(need, Need) or need.what == "open_loop" or (need.what, need.which) in done:
                return old, new
            done.append((need.what, need.which))
            if need.what == "driven":
                known = self._driven(sides, known)
            elif need.what == "damped" or (need.what == "undropped" and actual[1].remedies):
                known = self._varied(sides, known, need.what)
            elif need.what == "repeat" and isinstance(expected, tuple):
                known = self._repeated(sides, known, need.which, need.step)

    def for_baseline(self, side: Named) -> Widened:
        """With all that a later comparison may ask of it."""
        if isinstance((known := self._first([side]))[0].double, Failure):
            return known[0]
        if side[1].remedies and side[1].dropout and any(stage.dropout for stage in known[0].double.steps[0]):
            known = self._repeated([side], self._varied([side], known, "undropped"), "undropped")
        known = self._repeated([side], known, "double")
        runs = [each for each in (known[0].double, known[0].undropped) if isinstance(each, Double)]
        if any(0 < steps_to_judge(run) < len(run.steps) for run in runs):
            known = self._repeated([side], self._varied([side], known, "damped"), "damped")
        return self._driven([side], known)[0]

    def _make(self, *wanted: tuple[Named, dict[str, Any]]) -> list[Run]:
        return self._runs.make(
            *(
                ((name, job), fields | ({"env": job.env | NO_ASSERTIONS} if job in self._asserting else {}))
                for (name, job), fields in wanted
            )
        )

    def _first(self, sides: Sequence[Named]) -> list[Widened]:
        wanted = [(side, _fields("double")) for side in sides]
        # Scripts assert their dtypes. The ordinary run has passed those assertions.
        for (_, job), run in zip(sides, self._make(*wanted), strict=True):
            if run["status"] == "crashed" and "AssertionError" in "".join(run["log_tail"]):
                self._asserting.append(job)
        found = []
        for (name, job), run in zip(sides, self._make(*wanted), strict=True):
            first = extract_rounding(self._ordinary(name), run, job.steps)
            double = extract_double(run, job.steps)
            found.append(Widened(double=double, first_step=first if isinstance(first, Rounding) else None))
        return found

    def _varied(self, sides: Sequence[Named], known: list[Widened], which: Which) -> list[Widened]:
        runs = self._make(*((side, _fields(which)) for side in sides))
        return [
            each.model_copy(update={which: extract_double(run, job.steps)})
            for each, run, (_, job) in zip(known, runs, sides, strict=True)
        ]

    def _driven(self, sides: Sequence[Named], known: list[Widened]) -> list[Widened]:
        """Without dropout, whose masks depend on the dtype and on compilation."""
        wanted = [
            (side, {"watch": Watch(wide, driven=True), "dropout": False})
            for side in sides
            for wide in (False, True)
        ]
        runs = self._make(*wanted)
        return [
            each.model_copy(
                update={"driven": extract_rounding(runs[2 * i], runs[2 * i + 1], sides[i][1].steps)}
            )
            for i, each in enumerate(known)
        ]

    def _repeated(
        self, sides: Sequence[Named], known: list[Widened], which: Which, step: int | None = None
    ) -> list[Widened]:
        """Jitters the expected side, to learn its noise. Both list the operators of a suspect step."""
        wanted = [(side, _fields(which, jitter=not i, focus=step)) for i, side in enumerate(sides)]
        runs = self._make(*(wanted[:1] if step is None else wanted))
        again = [extract_double(run, sides[0][1].steps) for run in runs]
        updates: list[dict[str, Any]] = [{"operators": _operators(each, step)} for each in again]
        if isinstance(first := getattr(known[0], which), Double):
            is_whole = isinstance(again[0], Double) and again[0].weights and first.weights
            noise = {"noise": Differences(first, again[0]).largest()} if is_whole else None  # type: ignore[arg-type]
            updates[0][which] = (
                first.model_copy(update=noise) if noise else Failure(cause="a second run failed")
            )
        return [each.model_copy(update=update) for each, update in zip(known, [*updates, {}], strict=False)]


def _fields(which: Which, jitter: bool = False, focus: int | None = None) -> dict[str, Any]:
    watch = Watch(damped=which == "damped", jitter=jitter, focus=focus)
    return {"watch": watch} if which == "double" else {"watch": watch, "dropout": False}


def _operators(run: Double | Failure, step: int | None) -> list[Operator] | None:
    if isinstance(run, Failure) or step is None:
        return None
    return [operator for stage in run.steps[step] for operator in stage.operators]
