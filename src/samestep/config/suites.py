"""Turns a validated suite into cases, and finds the mistakes that involve more than one key."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samestep.common.errors import did_you_mean
from samestep.config import logs, matrix, measuring, programs, revisions, speed, template
from samestep.config.cases import REFERENCE, Case, Cell, Question, Side
from samestep.config.machines import Machines
from samestep.config.models import Candidate, Checks, Config, Suite
from samestep.config.source import Place, Source
from samestep.config.template import TemplateError, UndefinedError, Value
from samestep.run.checkouts import PROJECT_VARIABLE
from samestep.run.environment import interpreter
from samestep.run.job import DEFAULT_THREADS, Job, Topology, time_for_following
from samestep.run.seeds import SEED

BUILT_IN = ("device", "steps", "project")
# Keys of a suite that on a side are ordinary variables.
COMMON_VARIABLES = ("seed", "dropout", "remedies", "follow_seconds", "resume", "work", "check", "converge")


Values = Mapping[str, Value]


@dataclass(frozen=True)
class Expander:
    config: Config
    source: Source
    root: Path
    machines: Machines
    base: str | None = None

    def cases(self, name: str, will_run: bool) -> list[Case]:
        """A suite that will not run is checked too, but not against this machine's files."""
        suite = revisions.with_working_tree(self.config.suites[name])
        place = Place(self.source, ("suites", name))
        builders = [_SideBuilder(self, suite, place, side, will_run) for side in suite.sides]
        _check_suite(suite, place, builders)
        measuring.check(suite, place)
        cells = matrix.expand(suite, place)
        speed.check(suite, cells, place)
        logs.check(suite, place)
        cases = [
            Case(
                suite=name,
                name=cell_name,
                variables=cell,
                sides=_keeping_logs([builder.build(cell, f"{name}/{cell_name}") for builder in builders]),
                warmup=suite.warmup,
                baseline=suite.baseline and suite.step_is == "optimizer" and not suite.serving,
                numerics=suite.numerics or "equivalent",
                tolerance=suite.tolerance,
                scales=len(suite.topology) > 1,
                swept=suite.sweep.variable if suite.sweep else None,
                epochs=suite.sweep.epochs if suite.sweep else 1,
                follow_seconds=time_for_following(
                    suite.follow_seconds, "steps" in suite.model_fields_set or bool(suite.sweep)
                ),
                check=suite.check,
                converge=Question(**dict(suite.converge), is_of_config=True) if suite.converge else None,
                work=tuple(suite.work),
            )
            for cell_name, cell in cells.items()
        ]
        used = {found for builder in builders for found in builder.placeholders_used()}
        for axis in sorted(set(matrix.axes(suite)) - used - ({"topology"} if suite.topology else set())):
            here = place.at("sweep") if axis in matrix.own_axes(suite) else place.at("matrix", axis)
            raise here.error(f"is never used. Put {{{axis}}} in the command.")
        for case in cases:
            speed.check_work(case, place)
        return cases


def _check_suite(suite: Suite, place: Place, builders: list["_SideBuilder"]) -> None:
    if suite.warmup >= suite.steps:
        raise place.at("warmup").error(f"must be less than steps ({suite.steps}), which includes it.")
    if REFERENCE in suite.candidates:
        raise place.at("candidates", REFERENCE).error("has the reference's name. Choose another.")
    if not (
        suite.candidates
        or suite.baseline
        or suite.check
        or suite.measures
        or suite.resume
        or suite.reference.resume
    ):
        raise place.error("compares nothing. Give it candidates, or leave `baseline` on.")
    is_read = any(logs.kind(suite, side) != "probe" for side in suite.sides.values())
    if suite.work and (is_read or suite.serving or suite.step_is == "process"):
        raise place.at("work").error("is counted step by step, so not in a log, a server or a whole process.")
    if suite.check and (is_read or suite.serving or suite.step_is == "process"):
        raise place.at("check").error("watches each step, so not in a log, a server or a whole process.")
    if suite.converge:
        _check_converging(suite, place, is_read)
    axes = matrix.axes(suite)
    for axis in axes:
        if axis in BUILT_IN or (axis == "ranks" and suite.topology) or (axis == "seed" and suite.converge):
            raise place.at("matrix", axis).error("has the name of a built-in placeholder. Choose another.")
    for side in builders:
        for name in side.variables:
            if name in axes:
                raise side.place.at(name).error("is already a variable of the matrix. Choose another name.")
            if name in Suite.model_fields and name not in COMMON_VARIABLES:
                raise side.place.at(name).error("cannot be set on this side. Move it up to the suite.")


def _check_converging(suite: Suite, place: Place, is_read: bool) -> None:
    if is_read or suite.serving or suite.sweep or suite.step_is != "optimizer":
        hint = " For logs, there is `samestep converge --logs`." * is_read
        raise place.at("converge").error(f"needs commands that train, outside a sweep.{hint}")
    if not (suite.candidates or suite.baseline):
        raise place.at("converge").error(
            "has nothing to compare. Give it candidates, or leave `baseline` on."
        )
    owners = {place: suite, **{place.at("candidates", name): each for name, each in suite.candidates.items()}}
    for here, owner in owners.items():
        for key in (key for key in ("numerics", "tolerance") if getattr(owner, key)):
            raise here.at(key).error("contradicts `converge`, which lets the numbers change.")


def _keeping_logs(sides: list[Side]) -> list[Side]:
    """Lets each job write the files that a side reads as its `log`. Other writes are thrown away."""
    kept = [side.log.files for side in sides if side.log and side.log.files]
    return [dataclasses.replace(side, job=dataclasses.replace(side.job, kept=kept)) for side in sides]


class _SideBuilder:
    """Makes one side of a suite for each cell of the matrix."""

    def __init__(self, shared: Expander, suite: Suite, suite_place: Place, name: str, will_run: bool) -> None:
        self._shared, self._suite, self._suite_place = shared, suite, suite_place
        self._name, self._side, self._will_run = name, suite.sides[name], will_run
        self._origin = "log" if logs.kind(suite, self._side) == "log" else "command"
        self.place = suite_place.at(name) if name == REFERENCE else suite_place.at("candidates", name)
        self.variables: dict[str, Value] = self._side.model_extra or {}
        if self._side.resume is not None and "resume" in self._placeholders():
            # Where there is a placeholder of that name, it is the variable for that and not the key.
            self.variables = self.variables | {"resume": self._side.resume}
            self._side = self._side.model_copy(update={"resume": None})

    def _placeholders(self) -> set[str]:
        keys = (self._origin, "resume", "python", "cwd", "rev", "samples_per_step")
        texts = [self._setting(key) or "" for key in keys]
        texts += [*(self._suite.env | self._side.env).values(), *self._suite.inputs, *self._side.inputs]
        return {found for text in texts for found in template.names(text)}

    def placeholders_used(self) -> set[str]:
        """Refuses an unused variable: it is a typo, and would leave a candidate the same as its reference."""
        used = self._placeholders()
        for variable in sorted(self.variables.keys() - used):
            raise self.place.at(variable).error(
                f"is not a known key, and the side's command does not use {{{variable}}}."
                + did_you_mean(variable, [*type(self._side).model_fields, *used])
            )
        return used | {found for value in self.variables.values() for found in template.names(value)}

    def build(self, cell: Cell, case_id: str) -> Side:
        side, suite = self._plain(cell, case_id), self._suite
        if suite.converge:
            seeded = dataclasses.replace(self._plain(cell, case_id, seed=SEED).job, timed=False)
            side = dataclasses.replace(side, seeded=seeded)
        layers = {name: speed.keys_of(suite, candidate) for name, candidate in suite.candidates.items()}
        if not any(layers.values()):
            return side
        steps = side.job.steps if side.job.step == "process" else max(side.job.steps, speed.TIMED_STEPS)
        demands = speed.demands(own, cell, suite.warmup) if (own := layers.get(side.name)) else None
        return dataclasses.replace(side, speed=demands, timed_job=self._plain(cell, case_id, steps).job)

    def _plain(self, cell: Cell, case_id: str, steps: int | None = None, seed: str = "0") -> Side:
        """The side without its speed gates. `steps` and `seed` are the values of those placeholders."""
        side, suite, shared = self._side, self._suite, self._shared
        values: dict[str, Value] = {**cell, "project": os.environ.get(PROJECT_VARIABLE, str(shared.root))}
        values |= {"seed": seed} if suite.converge else {}
        topology = Topology.parse(str(cell["topology"])) if suite.topology else None
        if topology:
            values["ranks"] = str(topology.ranks)
        # Twice, because the device and the steps depend on settings that may be variables.
        early = self._with_variables({**values, "device": "", "steps": str(suite.steps)})
        recorded = measuring.steps(suite, self._samples(early))
        python = self._text("python", early)
        if python and self._will_run:
            with self._blame(self._place_of("python"), early):
                python = programs.find_interpreter(python, shared.root)
        asked = side.device or suite.device or shared.config.device
        device = self._best_device(python, early) if asked == "auto" else asked
        values = self._with_variables({**values, "steps": str(steps or recorded), "device": device})

        checks = self._checks(side) if isinstance(side, Candidate) else {}
        files = self._text("log", values) if self._origin == "log" else None
        log = logs.source_of(suite, side, files)
        if files:
            job = Job([], suite.steps, timed=False, step="process")
            return Side(self._name, job, self._samples(values), log=log, **checks)
        if (command := self._setting("command")) is None:
            raise self._place_of("command").error("is missing.")
        with self._blame(self._place_of("command"), values):
            argv = template.fill_words(template.split_command(command), values)
        with self._blame(self._place_of("inputs"), values):
            inputs = template.fill_words([*suite.inputs, *side.inputs], values)
        job = Job(
            argv=argv,
            steps=recorded,
            python=python,
            cwd=os.path.expanduser(self._text("cwd", values) or "."),
            env=self._environment(values),
            inputs=inputs,
            device=device,
            threads=side.threads or suite.threads or DEFAULT_THREADS,
            timed=suite.timed,
            timeout=suite.timeout,
            seed=suite.seed,
            deterministic=suite.deterministic,
            dropout=suite.dropout,
            remedies=suite.remedies,
            writable=suite.writable,
            step="process" if log or suite.serving else suite.step_is,
            demands=[what for what, wanted in (("python", python), ("cuda", asked == "cuda")) if wanted],
            serving=suite.serving,
            repeats=suite.repeats,
            topology=topology,
            gpus=topology.processes if topology else side.gpus or suite.gpus,
            on_cluster=shared.machines.is_cluster,
            share_import=shared.config.share_import,
        )
        rev, skip = self._text("rev", values), ""
        resumed = self._resumed(job, values)
        if self._will_run:
            with self._blame(self._place_of("rev"), values):
                job, skip = revisions.apply(job, rev, shared.root, case_id, shared.base)
            skip = skip or shared.machines.lack(job, suite.loopback)
            if problem := programs.problem(job, shared.root):
                raise self._place_of(problem[0]).error(problem[1])
        resumed = resumed and dataclasses.replace(job, argv=resumed.argv)
        if resumed and self._will_run and (problem := programs.problem(resumed, shared.root)):
            raise self._place_of("resume").error(problem[1])
        return Side(
            self._name, job, self._samples(values), log=log, rev=rev, skip=skip, resumed=resumed, **checks
        )

    def _resumed(self, job: Job, values: Values) -> Job | None:
        if (command := self._setting("resume")) is None:
            return None
        if job.step != "optimizer" or self._suite.follow_seconds == 0:
            raise self._place_of("resume").error("needs a command that trains, and `follow_seconds` above 0.")
        with self._blame(self._place_of("resume"), values):
            return dataclasses.replace(job, argv=template.fill_words(template.split_command(command), values))

    def _best_device(self, python: str | None, values: Values) -> str:
        visible = (os.environ | self._environment(values)).get("CUDA_VISIBLE_DEVICES")
        if self._will_run and self._shared.machines.has_cuda(interpreter(python, self._shared.root), visible):
            return "cuda"
        return "cpu"

    def _with_variables(self, values: dict[str, Value]) -> dict[str, Value]:
        filled: dict[str, Value] = {}
        for variable, value in self.variables.items():
            with self._blame(self.place.at(variable), values, sides_count=False):
                fill: Any = template.fill_words if isinstance(value, list) else template.fill_text
                filled[variable] = fill(value, values)
        return values | filled

    def _environment(self, values: Values) -> dict[str, str]:
        env = {}
        for owner, place in ((self._suite, self._suite_place), (self._side, self.place)):
            for variable, text in owner.env.items():
                with self._blame(place.at("env", variable), values):
                    env[variable] = template.fill_text(text, values)
        return env

    def _samples(self, values: Values) -> int | None:
        if (text := self._text("samples_per_step", values)) is None:
            return int(str(values[sweep.variable])) if (sweep := self._suite.sweep) else None
        factors = [factor.strip() for factor in text.split("*")]
        if len(factors) > 8 or not all(each.isdecimal() and len(each) < 16 and int(each) for each in factors):
            complaint = f"must be a positive whole number, or a product of them, not {text!r}."
            raise self._suite_place.at("samples_per_step").error(complaint)
        return math.prod(map(int, factors))

    def _checks(self, candidate: Candidate) -> dict[str, Any]:
        checks: Checks = candidate if candidate.numerics or candidate.tolerance else self._suite
        if checks.numerics == "identical" and checks.tolerance:
            raise self._place_of("tolerance").error("contradicts `numerics: identical`. Remove one of them.")
        infers = self._suite.step_is == "forward" and bool(checks.numerics)
        return {"numerics": checks.numerics or "equivalent", "tolerance": checks.tolerance, "infers": infers}

    def _text(self, key: str, values: Values) -> str | None:
        with self._blame(self._place_of(key), values):
            return template.fill_text(text, values) if (text := self._setting(key)) else None

    def _setting(self, key: str) -> Any:
        """The side's own setting, or else its suite's."""
        return getattr(self._side, key, None) or getattr(self._suite, key)

    def _place_of(self, key: str) -> Place:
        return (self.place if getattr(self._side, key, None) else self._suite_place).at(key)

    @contextmanager
    def _blame(self, place: Place, values: Values, sides_count: bool = True) -> Iterator[None]:
        """Reports a template's error as a mistake at that place in the config."""
        try:
            yield
        except UndefinedError as error:
            side = "the reference" if self._name == REFERENCE else f"the candidate {self._name}"
            who = f"neither the matrix nor {side} defines" if sides_count else "the matrix does not define"
            advice = f" For literal braces, write {{{{{error}}}}}."
            if any(str(error) in (other.model_extra or {}) for other in self._suite.sides.values()):
                advice = f' Give every side a value, if only {error}: "".'
            hint = did_you_mean(str(error), values, "{{{}}}") or advice
            raise place.error(f"uses {{{error}}}, which {who}.{hint}") from None
        except TemplateError as error:
            raise place.error(str(error)) from None
