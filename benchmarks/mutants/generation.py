"""Draws mutants and keeps those whose truth is clear. A group of them shares its conditions and reference."""

import dataclasses
import functools
import json
import math
import multiprocessing
import random
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from conditions import FIRST_SLOW_GROUP, SCRIPTS, WRAPPERS, Conditions, draw_conditions
from mutant import Mutant
from mutations import MUTATIONS
from outcome import Outcome, Request
from plain_runs import import_libraries, run_plainly
from rewrites import REWRITES
from sites import edit
from targets import draw_library_target, favouring_late_lines, script_target
from truth import CHANGES, KEEPS, LEFT_OUT, Truth, decide, is_late, is_subtle

_GROUP_SIZE, _ATTEMPTS = 5, 24
# The share of mutants that are in a library, and of those that keep the bits, the share that is meant to.
_IN_LIBRARY, _IN_LIBRARY_WITH_TRANSFORMERS, _REWRITTEN = 0.45, 0.7, 0.7
# Most random mutants are glaring from the first step, so a late or a subtle one is sought for these shares.
_LATE, _SUBTLE = 0.35, 0.25
# On the slow machine, a mutant must keep the bits of so many losses. That is more than are computed at first.
_UNCHANGED_LOSSES, _SLOW_IN_LIBRARY = 100, 0.15
# A mutant hangs if it takes this many times as long as its reference, and some seconds more.
_HANG_FACTOR, _HANG_SECONDS = 10, 5


class Group:
    def __init__(self, seed: int, index: int) -> None:
        self.conditions = draw_conditions(seed, index)
        # Compiling takes seconds, so only the runs that must be compiled are.
        self.uncompiled = dataclasses.replace(self.conditions, compile="")
        self.script = SCRIPTS[self.conditions.script].source()
        self.rng = random.Random(f"{seed} mutants {index}")
        self.left_out = Counter[str]()
        self.seen: set[str] = set()
        self.run = functools.cache(self._run)
        self.seconds = Request.seconds
        began = time.monotonic()
        if failure := self.run(None, self.conditions).failure:
            raise RuntimeError(f"{self.conditions} {failure}")
        self.seconds = math.ceil(_HANG_FACTOR * (time.monotonic() - began) + _HANG_SECONDS)
        self.traced = self.run(None, self.uncompiled, trace_lines=True)
        if self.traced.digest != self.run(None, self.uncompiled).digest:
            raise RuntimeError(f"{self.conditions} does not repeat itself")

    def find(self, wanted: str) -> tuple[Mutant, Truth] | None:
        if self.conditions.is_slow:
            drawn = (self._draw(self.rng.random() < _SLOW_IN_LIBRARY, False) for _ in range(2 * _ATTEMPTS))
            return next(
                ((each, truth) for each in drawn if each and (truth := self._confirm(each, wanted))), None
            )
        has_transformers = "transformers" in SCRIPTS[self.conditions.script].features
        in_library = self.rng.random() < (_IN_LIBRARY_WITH_TRANSFORMERS if has_transformers else _IN_LIBRARY)
        is_rewrite = wanted == KEEPS and self.rng.random() < _REWRITTEN
        sought = self.rng.choices([is_late, is_subtle, None], [_LATE, _SUBTLE, 1 - _LATE - _SUBTLE])[0]
        others = []
        for _ in range(_ATTEMPTS):
            if mutant := self._draw(in_library, is_rewrite):
                if (
                    wanted == CHANGES
                    and sought
                    and not sought(self.traced, self.run(mutant, self.uncompiled))
                ):
                    others.append(mutant)
                elif truth := self._confirm(mutant, wanted):
                    return mutant, truth
        return next(((each, truth) for each in others if (truth := self._confirm(each, wanted))), None)

    def _confirm(self, mutant: Mutant, wanted: str) -> Truth | None:
        for conditions in dict.fromkeys([self.uncompiled, self.conditions]):
            sides = (functools.partial(self._side, side, conditions) for side in (None, mutant))
            truth = decide(*sides, has_scaler=conditions.precision == "fp16")
            if truth.kind != wanted:
                self.left_out[truth.reason if truth.kind == LEFT_OUT else f"surplus that {truth.kind}"] += 1
                return None
        # The reference's command loads the library's function too, and that must change nothing.
        unchanged = dataclasses.replace(mutant, mutated=mutant.original)
        if mutant.module and self.run(unchanged, self.uncompiled).digest != self.traced.digest:
            self.left_out["the function cannot be replaced"] += 1
            return None
        late = wanted == CHANGES and is_late(self.traced, self.run(mutant, self.uncompiled))
        return dataclasses.replace(truth, is_late=late)

    def _side(self, mutant: Mutant | None, conditions: Conditions, **fields: bool | float) -> Outcome:
        return self.run(mutant, self.uncompiled if fields else conditions, **fields)

    def _run(self, mutant: Mutant | None, conditions: Conditions, **fields: bool | float) -> Outcome:
        """Runs the mutant, or the unchanged script."""
        argv, files = ["train.py", *conditions.arguments()], {"train.py": self.script}
        if mutant:
            argv, files = dataclasses.replace(mutant, conditions=conditions).argv("candidate"), mutant.files()
        first = self.traced.losses[:_UNCHANGED_LOSSES] if mutant and conditions.is_slow and not fields else []
        return run_plainly(
            Request(tuple(argv), files, conditions.ranks, self.seconds, **fields, first_losses=(*first,))
        )

    def _draw(self, in_library: bool, is_rewrite: bool) -> Mutant | None:
        script, executed = self.script, self.traced.executed
        if in_library:
            target = draw_library_target(executed, self.rng)
        else:
            target = script_target(script, executed["train.py"])
        if self.conditions.is_slow and not in_library:
            target = favouring_late_lines(target, executed["train.py"], _UNCHANGED_LOSSES)
        made = edit(target.tree, target.lines, REWRITES if is_rewrite else MUTATIONS, self.rng)
        if made is None or made.source in self.seen:
            return None
        self.seen.add(made.source)
        wrapper = self.rng.choices(list(WRAPPERS), list(WRAPPERS.values()))[0]
        return Mutant(
            self.conditions, wrapper, target.module, made.kind, script, target.source(), made.source
        )


def generate(folder: Path, seed: int, changing: int, keeping: int, slow: int, jobs: int) -> None:
    """Fills the folder with at least so many mutants of each kind. Groups that are there already are kept."""
    (folder / "groups").mkdir(parents=True, exist_ok=True)
    _fill(folder, seed, {CHANGES: changing, KEEPS: keeping}, range(FIRST_SLOW_GROUP), jobs)
    _fill(folder, seed, {CHANGES: slow}, range(FIRST_SLOW_GROUP, 2 * FIRST_SLOW_GROUP), jobs)


def _fill(folder: Path, seed: int, wanted: dict[str, int], indices: range, jobs: int) -> None:
    files = (each for each in folder.glob("groups/*.json") if int(each.stem) in indices)
    made = {int(each.stem): json.loads(each.read_text()) for each in files}
    while True:
        found = Counter(kind for group in made.values() for kind in group["found"])
        lacking = {kind: count - found[kind] for kind, count in wanted.items()}
        # The two kinds are spread evenly over the groups.
        places = sorted(
            ((each + 0.5) / count, kind) for kind, count in lacking.items() for each in range(count)
        )
        if not places:
            return
        import_libraries()
        free = (index for index in indices if index not in made)
        kinds = [kind for _, kind in places]
        plans = {
            next(free): kinds[start : start + _GROUP_SIZE] for start in range(0, len(kinds), _GROUP_SIZE)
        }
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
            groups = pool.map(functools.partial(_make_group, folder, seed), plans, plans.values())
            made.update(zip(plans, groups, strict=True))


def _make_group(folder: Path, seed: int, index: int, kinds: list[str]) -> dict[str, object]:
    began, group, found = time.monotonic(), Group(seed, index), []
    for mutant, truth in filter(None, map(group.find, kinds)):
        name = f"{index:03}-{len(found)}"
        mutant.write(folder / "mutants" / name, dataclasses.asdict(truth))
        found.append(truth.kind)
        place = mutant.module or "the script"
        print(f"{name} {truth.kind}: {mutant.edit} in {place}: {truth.reason} {truth.evidence}", flush=True)
    print(f"{index:03} took {time.monotonic() - began:.0f} s: {group.conditions}", flush=True)
    summary = {"found": found, "left_out": group.left_out}
    (folder / "groups" / f"{index}.json").write_text(json.dumps(summary))
    return summary
