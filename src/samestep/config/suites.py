"""Turns a validated suite into cases, and finds the mistakes that involve more than one key."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from samestep.common.errors import did_you_mean
from samestep.config import logs, matrix, measuring, programs, revisions, speed, template
from samestep.config.cases import REFERENCE, Case, Cell, Side
from samestep.config.machines import Machines
from samestep.config.models import Candidate, Checks, Config, Reference, Suite
from samestep.config.source import Place, Source
from samestep.config.template import TemplateError, UndefinedError, Value
from samestep.run.checkouts import PROJECT_VARIABLE
from samestep.run.environment import interpreter
from samestep.run.job import DEFAULT_THREADS, Job

BUILT_IN = ("device", "steps", "project")
# Keys of a suite that on a side are ordinary variables.
COMMON_VARIABLES = ("seed", "dropout")


class SuiteExpander:
    def __init__(
        self,
        name: str,
        config: Config,
        source: Source,
        root: Path,
        machines: Machines,
        base: str | None = None,
    ) -> None:
        self._name, self._config, self._source, self._root = name, config, source, root
        self._suite = suite = revisions.with_working_tree(config.suites[name])
        self._machines, self._base = machines, base
        self._place: Place = ("suites", name)
        self._axes = list(dict.fromkeys(axis for grid in matrix.grids(suite) for axis in grid))
        self._sides: dict[str, Reference] = {REFERENCE: suite.reference, **suite.candidates}

    def cases(self, will_run: bool) -> list[Case]:
        """A suite that will not run is checked too, but not against this machine's files."""
        self._check_suite()
        measuring.check(self._suite, self._sides, self._place, self._source)
        cells = matrix.expand(self._suite, self._place, self._source)
        speed.check(self._suite, cells, self._place, self._source)
        logs.check(self._suite, self._sides, self._place, self._source)
        cases = [
            Case(
                suite=self._name,
                name=name,
                variables=cell,
                sides=self._sides_of(cell, will_run),
                warmup=self._suite.warmup,
                baseline=self._suite.baseline
                and self._suite.step_is == "optimizer"
                and not self._suite.serving,
                numerics=self._suite.numerics or "equivalent",
                tolerance=self._suite.tolerance,
                scales=len(self._suite.topology) > 1,
                swept=self._suite.sweep.variable if self._suite.sweep else None,
                epochs=self._suite.sweep.epochs if self._suite.sweep else 1,
            )
            for name, cell in cells.items()
        ]
        self._check_variables_are_used()
        for case in cases:
            speed.check_work(case, self._place, self._source)
        return cases

    def _check_suite(self) -> None:
        suite, place, error = self._suite, self._place, self._source.error
        if suite.warmup >= suite.steps:
            raise error((*place, "warmup"), f"must be less than steps ({suite.steps}), which includes it.")
        if REFERENCE in suite.candidates:
            raise error((*place, "candidates", REFERENCE), "has the reference's name. Choose another.")
        if not (suite.candidates or suite.baseline or measuring.measures(suite)):
            raise error(place, "compares nothing. Give it candidates, or leave `baseline` on.")
        for axis in self._axes:
            if axis in BUILT_IN or (axis == "ranks" and suite.topology):
                raise error(
                    (*place, "matrix", axis), "has the name of a built-in placeholder. Choose another."
                )
        for name, side in self._sides.items():
            for variable in side.model_extra or {}:
                here = (*self._side_place(name), variable)
                if variable in self._axes:
                    raise error(here, "is already a variable of the matrix. Choose another name.")
                if variable in Suite.model_fields and variable not in COMMON_VARIABLES:
                    raise error(here, "cannot be set on this side. Move it up to the suite.")

    def _check_variables_are_used(self) -> None:
        """An unused variable is a typo, and would leave a candidate the same as its reference."""
        used_anywhere: set[str] = set()
        for name, side in self._sides.items():
            texts = [
                self._setting(name, key)[0] or ""
                for key in (self._origin(name), "python", "cwd", "rev", "samples_per_step")
            ]
            texts += [*(self._suite.env | side.env).values(), *self._suite.inputs, *side.inputs]
            variables = side.model_extra or {}
            used = {found for text in texts for found in template.names(text)}
            for variable in sorted(variables.keys() - used):
                raise self._source.error(
                    (*self._side_place(name), variable),
                    f"is not a known key, and the side's command does not use {{{variable}}}."
                    + did_you_mean(variable, [*type(side).model_fields, *used]),
                )
            used_anywhere |= used | {found for value in variables.values() for found in template.names(value)}
        used_anywhere |= {"topology"} if self._suite.topology else set()
        for axis in sorted(set(self._axes) - used_anywhere):
            swept = axis in matrix.own_axes(self._suite)
            raise self._source.error(
                (*self._place, "sweep") if swept else (*self._place, "matrix", axis),
                f"is never used. Put {{{axis}}} in the command.",
            )

    def _sides_of(self, cell: Cell, will_run: bool) -> list[Side]:
        """A file that one side reads as its `log` is really written when another side makes it."""
        sides = [self._with_speed(self._side(name, cell, will_run), cell, will_run) for name in self._sides]
        kept = [side.log.files for side in sides if side.log and side.log.files]
        return [dataclasses.replace(side, job=dataclasses.replace(side.job, kept=kept)) for side in sides]

    def _with_speed(self, side: Side, cell: Cell, will_run: bool) -> Side:
        suite = self._suite
        layers = {name: speed.keys_of(suite, candidate) for name, candidate in suite.candidates.items()}
        if not any(layers.values()):
            return side
        steps = side.job.steps if side.job.step == "process" else max(side.job.steps, speed.TIMED_STEPS)
        longer = self._side(side.name, cell, will_run, steps).job
        demands = speed.demands(own, cell, suite.warmup) if (own := layers.get(side.name)) else None
        return dataclasses.replace(side, speed=demands, timed_job=longer)

    def _side(self, name: str, cell: Cell, will_run: bool, steps: int | None = None) -> Side:
        side, suite = self._sides[name], self._suite
        values: dict[str, Value] = {
            **cell,
            "project": os.environ.get(PROJECT_VARIABLE, str(self._root)),
        }
        if topology := measuring.topology_of(suite, cell):
            values["ranks"] = str(topology.ranks)
        # Twice, because the device and the steps depend on settings that may be variables.
        early = self._with_variables(name, {**values, "device": "", "steps": str(suite.steps)})
        recorded = measuring.steps(suite, self._samples(name, early))
        values["steps"] = str(steps or recorded)
        python = self._text(name, "python", early)
        if python and will_run:
            with self._blame(name, self._setting(name, "python")[1], early):
                python = programs.find_interpreter(python, self._root)
        device = asked = side.device or suite.device or self._config.device
        if device == "auto":
            visible = self._environment(name, early).get(
                "CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES")
            )
            device = (
                "cuda"
                if will_run and self._machines.has_cuda(interpreter(python, self._root), visible)
                else "cpu"
            )
        values = self._with_variables(name, {**values, "device": device})

        checks = self._checks(name, side) if isinstance(side, Candidate) else {}
        files = self._text(name, "log", values) if self._origin(name) == "log" else None
        log = logs.source_of(suite, side, files, self._sides)
        if files:
            job = Job([], suite.steps, timed=False, step="process")
            return Side(name, job, self._samples(name, values), log=log, **checks)
        command, command_place = self._setting(name, "command")
        if command is None:
            raise self._source.error(command_place, "is missing.")
        with self._blame(name, command_place, values):
            argv = template.fill_words(template.split_command(command), values)
        with self._blame(name, self._setting(name, "inputs")[1], values):
            inputs = template.fill_words([*suite.inputs, *side.inputs], values)
        job = Job(
            argv=argv,
            steps=recorded,
            python=python,
            cwd=os.path.expanduser(self._text(name, "cwd", values) or "."),
            env=self._environment(name, values),
            inputs=inputs,
            device=device,
            threads=side.threads or suite.threads or DEFAULT_THREADS,
            timed=suite.timed,
            timeout=suite.timeout,
            seed=suite.seed,
            deterministic=suite.deterministic,
            dropout=suite.dropout,
            writable=suite.writable,
            step="process" if log or suite.serving else suite.step_is,
            demands=[what for what, wanted in (("python", python), ("cuda", asked == "cuda")) if wanted],
            serving=suite.serving,
            repeats=suite.repeats,
            topology=topology,
            gpus=topology.processes if topology else side.gpus or suite.gpus,
            on_cluster=self._machines.is_cluster,
            share_import=self._config.share_import,
        )
        rev, skip = self._text(name, "rev", values), ""
        if will_run:
            with self._blame(name, self._setting(name, "rev")[1], values):
                job, skip = revisions.apply(
                    job, rev, self._root, f"{self._name}/{matrix.cell_name(cell)}", self._base
                )
            skip = skip or self._machines.lack(job, suite.loopback)
            if problem := programs.problem(job, self._root):
                raise self._source.error(self._setting(name, problem[0])[1], problem[1])
        return Side(name, job, self._samples(name, values), log=log, rev=rev, skip=skip, **checks)

    def _origin(self, name: str) -> str:
        return "log" if logs.kind(self._suite, self._sides[name]) == "log" else "command"

    def _with_variables(self, name: str, values: dict[str, Value]) -> dict[str, Value]:
        variables: dict[str, Value] = {}
        for variable, value in (self._sides[name].model_extra or {}).items():
            with self._blame(name, (*self._side_place(name), variable), values, sides_count=False):
                is_list = isinstance(value, list)
                variables[variable] = (template.fill_words if is_list else template.fill_text)(value, values)
        return values | variables

    def _environment(self, name: str, values: Mapping[str, Value]) -> dict[str, str]:
        env = {}
        for owner, place in ((self._suite, self._place), (self._sides[name], self._side_place(name))):
            for variable, text in owner.env.items():
                with self._blame(name, (*place, "env", variable), values):
                    env[variable] = template.fill_text(text, values)
        return env

    def _samples(self, name: str, values: Mapping[str, Value]) -> int | None:
        if (text := self._text(name, "samples_per_step", values)) is None:
            return int(str(values[sweep.variable])) if (sweep := self._suite.sweep) else None
        factors = [factor.strip() for factor in text.split("*")]
        if (
            not all(factor.isdecimal() and len(factor) < 16 and int(factor) for factor in factors[:8])
            or factors[8:]
        ):
            raise self._source.error(
                (*self._place, "samples_per_step"),
                f"must be a positive whole number, or a product of them, not {text!r}.",
            )
        return math.prod(map(int, factors))

    def _checks(self, name: str, candidate: Candidate) -> dict[str, Any]:
        own = candidate.numerics or candidate.tolerance
        checks: Checks = candidate if own else self._suite
        if checks.numerics == "identical" and checks.tolerance:
            raise self._source.error(
                (*(self._side_place(name) if own else self._place), "tolerance"),
                "contradicts `numerics: identical`. Remove one of them.",
            )
        return {"numerics": checks.numerics or "equivalent", "tolerance": checks.tolerance}

    def _text(self, name: str, key: str, values: Mapping[str, Value]) -> str | None:
        text, place = self._setting(name, key)
        with self._blame(name, place, values):
            return template.fill_text(text, values) if text else None

    def _setting(self, name: str, key: str) -> tuple[Any, Place]:
        """A side's own setting or else its suite's, and where it was written."""
        if own := getattr(self._sides[name], key, None):
            return own, (*self._side_place(name), key)
        return getattr(self._suite, key), (*self._place, key)

    def _side_place(self, name: str) -> Place:
        return (*self._place, name) if name == REFERENCE else (*self._place, "candidates", name)

    @contextmanager
    def _blame(
        self, name: str, place: Place, values: Mapping[str, Value], sides_count: bool = True
    ) -> Iterator[None]:
        try:
            yield
        except UndefinedError as error:
            side = "the reference" if name == REFERENCE else f"the candidate {name}"
            definers = (
                f"neither the matrix nor {side} defines" if sides_count else "the matrix does not define"
            )
            hint = (
                did_you_mean(str(error), values, "{{{}}}") or f" For literal braces, write {{{{{error}}}}}."
            )
            if not hint.startswith(" Did") and any(
                str(error) in (s.model_extra or {}) for s in self._sides.values()
            ):
                hint = f' Give every side a value, if only {error}: "".'
            raise self._source.error(place, f"uses {{{error}}}, which {definers}.{hint}") from None
        except TemplateError as error:
            raise self._source.error(place, str(error)) from None
