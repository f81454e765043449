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

from conditions import SCRIPTS, WRAPPERS, Conditions, draw_conditions
from mutant import Mutant
from mutations import MUTATIONS
from outcome import Outcome, Request
from plain_runs import import_libraries, run_plainly
from rewrites import REWRITES
from sites import edit
from targets import draw_library_target, script_target
from truth import CHANGES, KEEPS, LEFT_OUT, Truth, decide

_GROUP_SIZE, _ATTEMPTS = 5, 40
# The share of mutants that are in a library, and of those that keep the bits, the share that is meant to.
_IN_LIBRARY, _REWRITTEN = 0.45, 0.7
# A mutant hangs if it takes this many times as long as its reference, and some seconds more.
_HANG_FACTOR, _HANG_SECONDS = 10, 5


class Reference:
    """The unchanged script under some conditions. Each kind of run is made once."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions, self.source = conditions, SCRIPTS[conditions.script].source()
        self.run = functools.cache(self._run)
        began = time.monotonic()
        if failure := self.run().failure:
            raise RuntimeError(f"{conditions} {failure}")
        self.seconds = math.ceil(_HANG_FACTOR * (time.monotonic() - began) + _HANG_SECONDS)

    def truth_of(self, mutant: Mutant) -> Truth:
        mutant = dataclasses.replace(mutant, conditions=self.conditions)
        argv = tuple(mutant.argv("candidate"))
        request = Request(argv, mutant.files(), self.conditions.ranks, self.seconds)
        return decide(
            self.run,
            lambda **fields: run_plainly(dataclasses.replace(request, **fields)),
            has_scaler=self.conditions.precision == "fp16",
        )

    def _run(self, **fields: bool | float) -> Outcome:
        request = Request(("train.py", *self.conditions.arguments()), {"train.py": self.source})
        return run_plainly(dataclasses.replace(request, ranks=self.conditions.ranks, **fields))


class Group:
    def __init__(self, seed: int, index: int) -> None:
        self.conditions = draw_conditions(seed, index)
        self.rng = random.Random(f"{seed} mutants {index}")
        self.left_out = Counter[str]()
        self.seen: set[str] = set()
        # Compiling takes seconds, so a mutant is first tried without it.
        uncompiled = dataclasses.replace(self.conditions, compile="")
        self.references = [Reference(each) for each in dict.fromkeys([uncompiled, self.conditions])]
        traced = self.references[0].run(trace_lines=True)
        if traced.digest != self.references[0].run().digest:
            raise RuntimeError(f"{self.conditions} does not repeat itself")
        self.executed = traced.executed

    def find(self, wanted: str) -> tuple[Mutant, Truth] | None:
        in_library = self.rng.random() < _IN_LIBRARY
        is_rewrite = wanted == KEEPS and self.rng.random() < _REWRITTEN
        for _ in range(_ATTEMPTS):
            if (mutant := self._draw(in_library, is_rewrite)) is None:
                continue
            for reference in self.references:
                if (truth := reference.truth_of(mutant)).kind != wanted:
                    self.left_out[
                        truth.reason if truth.kind == LEFT_OUT else f"surplus that {truth.kind}"
                    ] += 1
                    break
            else:
                return mutant, truth
        return None

    def _draw(self, in_library: bool, is_rewrite: bool) -> Mutant | None:
        script = self.references[0].source
        if in_library:
            target = draw_library_target(self.executed, self.rng)
        else:
            target = script_target(script, self.executed["train.py"])
        made = edit(target.tree, target.lines, REWRITES if is_rewrite else MUTATIONS, self.rng)
        if made is None or made.source in self.seen:
            return None
        self.seen.add(made.source)
        wrapper = self.rng.choices(list(WRAPPERS), list(WRAPPERS.values()))[0]
        return Mutant(
            self.conditions, wrapper, target.module, made.kind, script, target.source(), made.source
        )


def generate(folder: Path, seed: int, changing: int, keeping: int, jobs: int) -> None:
    """Fills the folder with at least so many mutants of each kind. Groups that are there already are kept."""
    (folder / "groups").mkdir(parents=True, exist_ok=True)
    made = {int(each.stem): json.loads(each.read_text()) for each in folder.glob("groups/*.json")}
    while True:
        found = Counter(kind for group in made.values() for kind in group["found"])
        lacking = {CHANGES: changing - found[CHANGES], KEEPS: keeping - found[KEEPS]}
        # The two kinds are spread evenly over the groups.
        places = sorted(
            ((each + 0.5) / count, kind) for kind, count in lacking.items() for each in range(count)
        )
        if not places:
            return
        import_libraries()
        free = (index for index in range(len(made) + len(places)) if index not in made)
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
