"""Compares the working tree's baselines with those of the branch that it would be merged into."""

import dataclasses
import difflib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from samestep.baselines import history, pointers
from samestep.config.cases import Case, Side
from samestep.verify.history import BaselineChange


class BaseBranch:
    def __init__(self, root: Path, commit: str, checked: Collection[str], suites: Collection[str]) -> None:
        """`checked` are the runs that the config gives a baseline. `suites` are those it has or had."""
        self._commit = commit
        self._old = {each.path: each.text for each in history.at(root, commit)}
        self._new = {each.path: each.text for each in history.at(root, None)}
        self._changed = sorted({path for path, _ in self._old.items() ^ self._new.items()})
        self._runs = set(map(pointers.run_of, self._old))
        self._changed_runs = set(map(pointers.run_of, self._changed))
        self._abandoned = [run for run in self._runs if run not in checked and run.split("/")[0] in suites]

    def bind(self, case: Case) -> Case:
        """Marks each side for a check against the base's baselines, unless its own are the same."""

        def bound(side: Side) -> Side:
            run_id = case.run_id(side)
            is_new = case.has_baseline(side) and run_id not in self._runs
            if is_new and (alike := difflib.get_close_matches(run_id, self._abandoned, 1, 0)):
                return dataclasses.replace(side, base=self._commit, former=alike[0])
            is_covered = case.has_baseline(side) and run_id not in self._changed_runs
            applies = run_id in self._runs and side.has_losses and not side.rev and not is_covered
            return dataclasses.replace(side, base=self._commit) if applies else side

        return dataclasses.replace(case, sides=[*map(bound, case.sides)])

    def changes(self) -> list[BaselineChange]:
        reasons = {path: pointers.reason_in(self._new[path]) for path in self._changed if path in self._new}
        by_run = {pointers.run_of(path): reason for path, reason in reasons.items() if reason}
        found = []
        for path in sorted({*self._old, *self._changed}):
            run_id = pointers.run_of(path)
            fields: Any = {"run": run_id, "fingerprint": pointers.fingerprint_of(path)}
            if path not in self._new:
                found.append(BaselineChange(**fields, change="removed", reason=by_run.get(run_id)))
            elif path in self._changed:
                change: Any = "replaced" if path in self._old else "added"
                found.append(BaselineChange(**fields, change=change, reason=reasons[path]))
            elif run_id in self._abandoned:
                found.append(BaselineChange(**fields, change="no longer checked", reason=None))
        return sorted(found, key=lambda each: each.change == "added")
