"""The config's keys, and the options of `--config`. docs/config.md is checked against them."""

import re
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from samestep.config.cases import REFERENCE, Counter, Device, Direction, Numerics
from samestep.run.job import DEFAULT_STEPS, DEFAULT_TIMEOUT, StepKind
from samestep.run.seeds import DEFAULT_SEEDS, MOST_SEEDS


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, dict) and list(value.values()) == [None]:
        raise ValueError(f'is read by YAML as a mapping. Put it in quotes: "{{{next(iter(value))}}}".')
    raise ValueError(f"must be text, not {'a list' if isinstance(value, list) else 'a mapping'}.")


def _value(value: Any) -> str | list[str]:
    return [_text(item) for item in value] if isinstance(value, list) else _text(value)


def _switch(value: Any) -> Any:
    """`true` stands for a mapping of defaults, and `false` for none."""
    word = "true" if value is None else value.lower() if isinstance(value, str) else None
    return {} if word in ("true", "yes", "on") else None if word in ("false", "no", "off") else value


def _counters(value: Any) -> Any:
    value = _switch(value)
    names = get_args(Counter) if value == {} else [value] if isinstance(value, str) else value or []
    if not isinstance(names, (list, tuple)):
        return names
    return [re.sub(r"[ -]", "_", each.lower()) if isinstance(each, str) else each for each in names]


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(name: str) -> str:
        if not re.fullmatch(pattern, name):
            raise ValueError(f"is not a usable name: {rule}.")
        return name

    return AfterValidator(check)


_Item = TypeVar("_Item")
Listed = Annotated[list[_Item], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
"""A list, or its only item."""
OrEmpty = Annotated[_Item, BeforeValidator(lambda value: {} if value is None else value)]
"""A mapping that may be left blank."""
Text = Annotated[str, PlainValidator(_text)]
Value = Annotated[str | list[str], PlainValidator(_value)]
"""One argument, or a list of them."""
_NAME_RULE = "use up to 64 letters, digits, - and _, a letter or digit first"
Name = Annotated[str, _matching(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", _NAME_RULE)]
Variable = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "use letters, digits and _, a letter first")]
Grid = dict[Variable, Annotated[Listed[Value], Field(min_length=1)]]
TopologyName = Annotated[
    str, _matching(r"[1-9][0-9]{0,3}n[1-9][0-9]{0,3}g", "write nodes and processes on each, such as 2n8g")
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Launch(Section):
    """How a command is run. A suite sets these for all its sides, and a side may override them."""

    command: Value | None = None
    """A line that is split like a shell's but run without one, or a list of words."""
    resume: Value | None = None
    """A command that goes on from the checkpoint that `command` writes. It must keep the numbers."""
    python: Text | None = None
    """The interpreter that `python`, `python3` and `torchrun` mean. Default: the workflow's own."""
    cwd: Text | None = None
    """The working directory, relative to the project."""
    env: OrEmpty[dict[Variable, Text]] = {}
    """Environment variables. A side's are added to its suite's."""
    inputs: Listed[Text] = []
    """Files that the probe cannot see being read, as glob patterns. A change to one reruns the job."""
    device: Device | None = None
    """Overrides the config's device."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """CPU threads for each process. Default: 1. Results depend on it, so it is never guessed."""
    gpus: Annotated[int, Field(ge=1, le=1024)] | None = None
    """How many GPUs it gets. Default: its topology's, or else all that are visible."""
    rev: Text | None = None
    """A git revision to run in place of the working tree, or `baseline` for the baseline's commit."""
    log: Text | None = None
    """An existing log in place of a command. A glob pattern gives repeated runs."""
    read_output: bool | None = None
    """Runs the command to its end, and reads its output as a log."""
    log_format: Text | None = None
    """Default: found from the content."""
    log_pattern: Text | None = None
    """A regular expression with named groups, for a format of your own."""
    log_loss: Text | None = None
    """The column that is the loss."""


class Gates(Section):
    at_least: Annotated[float, Field(ge=0)] | None = None
    """The lowest relative speed. 1 asks for the verdict same or faster, the default without a budget."""
    budget_ms: Annotated[float, Field(gt=0)] | None = None
    """The longest mean step."""
    memory_mib: Annotated[float, Field(gt=0)] | None = None
    """The highest peak memory: on the GPU if it uses one, or else resident."""
    memory_at_most: Annotated[float, Field(gt=0)] | None = None
    """The highest peak memory, as a multiple of the reference's."""
    first_step_at_most: Annotated[float, Field(gt=0)] | None = None
    """The longest time from the launch to the end of the first step, as a multiple of the reference's."""


class CaseGates(Gates):
    when: Grid
    """The values of the matrix that it holds for."""


class SpeedKeys(Gates):
    per_case: Listed[CaseGates] = []
    """Other gates for some cases. A later entry overrides an earlier one."""
    margin: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A relative difference that does not matter."""
    max_seconds: Annotated[float, Field(gt=0)] | None = None
    """How long one comparison may take."""
    turns: bool | None = None
    """False alternates whole processes."""
    steady_allocator: bool | None = None
    """False leaves malloc's settings alone."""
    fresh_starts: bool | None = None
    """True imports torch anew in each process."""


class Checks(Section):
    """What a candidate must meet. A suite sets these for all its candidates, and one may override them."""

    numerics: Numerics | None = None
    """The verdict demanded against the reference. Default: equivalent."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Judge by the losses alone, within this relative difference, in place of further runs."""
    speed: Annotated[SpeedKeys | None, BeforeValidator(_switch)] = None
    """Compares the speed with the reference's. A candidate's keys are added to its suite's."""


class Reference(Launch):
    """Any other key is a variable, for a placeholder of that name."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Value] = Field(init=False)


class Candidate(Reference, Checks):
    model_config = ConfigDict(extra="allow")


class Sweep(Section):
    variable: Variable = "batch_size"
    """The placeholder that gets the sizes."""
    first: int = Field(ge=1)
    last: int = Field(ge=1, le=2**40)
    """The size is doubled for as long as it stays within this."""
    epochs: int = Field(1, ge=1, le=1000)
    epoch_samples: Annotated[int, Field(ge=1)] | None = None
    """Samples in an epoch. Default: an epoch is the suite's `steps`, less its warm-up."""

    def sizes(self) -> list[int]:
        return [self.first << i for i in range((self.last // self.first).bit_length())]


class ConvergeKeys(Section):
    metric: Text | None = None
    """A figure that the script logs. Default: the validation loss, or else the smoothed training loss."""
    better: Direction | None = None
    """Which of its values are better. Default: found from its name."""
    margin: Annotated[float, Field(gt=0)] | None = None
    """A difference that does not matter. Default: twice the reference's deviation over seeds."""
    max_seeds: int = Field(DEFAULT_SEEDS, ge=2, le=MOST_SEEDS)
    """The most runs of a side. A baseline holds this many."""


class Suite(Launch, Checks):
    matrix: Listed[Grid] = [{}]
    """Variables and their values; each combination is a case. A list of matrices gives their union."""
    exclude: Listed[Grid] = []
    """Leaves out the cases that match all the variables of an entry."""
    reference: OrEmpty[Reference] = Reference()
    """The side that the candidates are compared with."""
    candidates: OrEmpty[dict[Name, OrEmpty[Candidate]]] = {}
    """The changed sides, by name."""
    steps: int = Field(DEFAULT_STEPS, ge=2, le=1_000_000)
    """Optimizer steps to record, warm-up included. The job is stopped after them."""
    follow_seconds: float | None = Field(None, ge=0)
    """How long it may take to follow a side to the end of its run. 0 compares only the first `steps`."""
    step_is: StepKind = "optimizer"
    """What a step is. Any other than an optimizer's turns `speed` on, and `baseline` and numerics off."""
    warmup: int = Field(1, ge=0)
    """The first steps, whose time is reported apart."""
    samples_per_step: Text | None = None
    """Samples in a step over all ranks, for throughput: a number, or a product such as "{batch} * 2"."""
    timed: bool = True
    """A timed job has the machine to itself. Other jobs run in parallel and report no timings."""
    timeout: float = Field(DEFAULT_TIMEOUT, gt=0)
    """Seconds after which a job is killed and reported as failed."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    """Seeds Python, NumPy and torch before the script starts."""
    deterministic: bool = False
    """Turns on torch's deterministic algorithms."""
    dropout: bool = True
    """False turns dropout off, for sides that draw different masks."""
    remedies: bool = True
    """False keeps samestep from applying those three by itself."""
    writable: Listed[Text] = []
    """Paths that a run may really change, relative to its working directory. Others are protected."""
    baseline: bool = True
    """Whether each side is also checked against its stored baseline."""
    work: Annotated[list[Counter], BeforeValidator(_counters)] = []
    """The counters of work that must not grow. `true` is all of them."""
    check: bool = False
    """Whether each side must repeat itself and stay finite, with none of samestep's remedies."""
    converge: Annotated[ConvergeKeys | None, BeforeValidator(_switch)] = None
    """The numbers may change: the sides are trained with several seeds, and judged by how well they end."""
    repeats: int = Field(1, ge=1, le=1000)
    """How often each side is run, for the spread of its figures."""
    topology: Listed[TopologyName] = []
    """Nodes and processes for torchrun. Each is a case, and several give a scaling table."""
    loopback: bool = False
    """Lets one machine stand in for several nodes."""
    sweep: Sweep | None = None
    """Doubles a variable until memory runs out. Each size is a case."""
    serving: bool = False
    """The command serves requests, and prints a summary line about them."""

    @property
    def sides(self) -> dict[str, Reference]:
        return {REFERENCE: self.reference, **self.candidates}

    @property
    def measures(self) -> bool:
        """Whether its timings are its result."""
        return bool(self.serving or self.sweep or self.topology[1:])


class Config(Section):
    device: Device = "auto"
    """`auto` takes CUDA where a side's torch can use it. Commands get the result as {device}."""
    strict: bool = True
    """Whether an inconclusive report, such as one without baselines, exits with an error."""
    share_import: bool = False
    """CPU jobs start as forks of a process that has imported torch."""
    serving_folder: bool = False
    """Whether the serving suites' tables go to results/serving/, and not to results/ itself."""
    claims: Listed[Text] = ["workflow/claims/*.yaml"]
    """The claims files that `reproduce` checks, as glob patterns."""
    corpus: Text | None = None
    """A folder with copies of the claims' logs, which are then not fetched."""
    suites: dict[Name, Suite] = Field(min_length=1)
    """The suites, by name."""


class Options(Section):
    """What `--config` takes."""

    suite: str | None = None
    """Run only these suites, separated by commas."""
    case: str | None = None
    """Run only the cases with these values, such as batch_size=16, or of this name."""
    device: Device | None = None
    """Overrides the config's `device`."""
    strict: bool | None = None
    """Overrides the config's `strict`."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Overrides each suite's `threads`."""
    python: str | None = None
    """Overrides each suite's `python`."""
    corpus: str | None = None
    """Overrides the config's `corpus`."""
    accept: str | None = None
    """The reason for replacing baselines that differ."""
    against: str | None = None
    """A git tag or commit whose baselines are used."""
    base: str | None = None
    """The branch that this one would be merged into. `rev: baseline` means the baseline's commit there."""
    experiment: str | None = None
    """The row that serving suites get in their tables. Default: the suite's name."""
    name: str | None = None
    """What `publish` calls the report."""

    def what_is_run(self) -> dict[str, str]:
        given = self.model_dump(include={"suite", "case", "device", "threads", "python"}, exclude_none=True)
        return {key: str(value) for key, value in given.items()}
