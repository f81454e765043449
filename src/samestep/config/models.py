"""The config's keys, and the options of `--config`. docs/config.md is generated from this."""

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
    """A line or a list of words. It is split as a shell would split it, but no shell runs it."""
    resume: Value | None = None
    """A command that goes on from the checkpoint of `command`. It must keep the numbers."""
    python: Text | None = None
    """The interpreter that `python`, `python3` and `torchrun` mean, also in shell scripts. It needs torch,
    but not samestep. Default: the workflow's."""
    cwd: Text | None = None
    """The working directory, relative to the project."""
    env: OrEmpty[dict[Variable, Text]] = {}
    """Environment variables. A side's are added to its suite's."""
    inputs: Listed[Text] = []
    """Glob patterns of further files whose change reruns the job. A side's are added to its suite's."""
    device: Device | None = None
    """Overrides the top-level `device`."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """CPU threads for each process. Default: 1. Results depend on it, so it is never guessed."""
    gpus: Annotated[int, Field(ge=1, le=1024)] | None = None
    """How many GPUs the job gets. Default: its topology's, or all that are visible."""
    rev: Text | None = None
    """A git revision to run in place of the working tree, or `baseline` for the baseline's commit."""
    log: Text | None = None
    """An existing log to read in place of running a command. A glob pattern gives repeated runs."""
    read_output: bool | None = None
    """Reads what the command prints as a log, for a program that is not PyTorch."""
    log_format: Text | None = None
    """The log's format, if it is not detected."""
    log_pattern: Text | None = None
    """A regular expression with named groups, for a format of your own."""
    log_loss: Text | None = None
    """The column to compare as the loss."""


class Gates(Section):
    at_least: Annotated[float, Field(ge=0)] | None = None
    """The lowest relative speed that passes. 0 turns this gate off. Default: 1, unless a budget applies to
    all cases."""
    budget_ms: Annotated[float, Field(gt=0)] | None = None
    """The longest mean step that passes. A busy machine lengthens it."""
    memory_mib: Annotated[float, Field(gt=0)] | None = None
    """The highest peak memory: on the GPU if it uses one, or else resident."""
    memory_at_most: Annotated[float, Field(gt=0)] | None = None
    """The highest peak memory, as a multiple of the reference's."""
    first_step_at_most: Annotated[float, Field(gt=0)] | None = None
    """The longest time from launch to the first step's end, as a multiple of the reference's."""


class CaseGates(Gates):
    when: Grid
    """The values of the matrix that the entry applies to."""


class SpeedKeys(Gates):
    per_case: Listed[CaseGates] = []
    """A list of other gates for some cases, such as `{when: {size: small}, budget_ms: 130}`. Later entries
    win."""
    margin: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The relative difference that is too small to matter. Default: 0.02."""
    max_seconds: Annotated[float, Field(gt=0)] | None = None
    """How long one comparison may take. Default: 120."""
    turns: bool | None = None
    """With `false`, the sides alternate as whole processes."""
    steady_allocator: bool | None = None
    """With `false`, malloc's settings are left alone."""
    fresh_starts: bool | None = None
    """With `true`, each timed process imports its libraries anew."""


class Checks(Section):
    """What a candidate must meet. A suite sets these for all its candidates, and one may override them."""

    numerics: Numerics | None = None
    """The verdict that a candidate must reach. A suite's also applies to baselines with the same fingerprint.
    Default: `equivalent`."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Judges by the losses alone, which may differ by this fraction. A suite's also applies to its logs'
    baselines and a server's outputs."""
    speed: Annotated[SpeedKeys | None, BeforeValidator(_switch)] = None
    """Also compares the speed. Give `true` or the keys below. A candidate's keys are added to its suite's."""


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
    """The first size, which must fit."""
    last: int = Field(ge=1, le=2**40)
    """The largest size allowed."""
    epochs: int = Field(1, ge=1, le=1000)
    """How many epochs to time at each size."""
    epoch_samples: Annotated[int, Field(ge=1)] | None = None
    """The samples in an epoch. Default: those of the suite's `steps`, less its warm-up."""

    def sizes(self) -> list[int]:
        return [self.first << i for i in range((self.last // self.first).bit_length())]


class ConvergeKeys(Section):
    metric: Text | None = None
    """A figure that the script logs. Default: the validation loss, or else the smoothed training loss."""
    better: Direction | None = None
    """Default: found from the metric's name."""
    margin: Annotated[float, Field(gt=0)] | None = None
    """A difference that does not matter. Default: twice the reference's standard deviation."""
    max_seeds: int = Field(DEFAULT_SEEDS, ge=2, le=MOST_SEEDS)
    """The most runs of a side. A baseline holds this many."""


class Suite(Launch, Checks):
    matrix: Listed[Grid] = [{}]
    """Variables and their values, or a list of such matrices. Each combination is a case, up to 10,000 in a
    config."""
    exclude: Listed[Grid] = []
    """Leaves out the cases that match all the variables of an entry."""
    reference: OrEmpty[Reference] = Reference()
    """The side that the candidates are compared with."""
    candidates: OrEmpty[dict[Name, OrEmpty[Candidate]]] = {}
    """The changed sides, by name."""
    steps: int = Field(DEFAULT_STEPS, ge=2, le=1_000_000)
    """How many first steps are timed and compared closely, including the warm-up."""
    follow_seconds: float | None = Field(None, ge=0)
    """Stops this long after the first `steps`, and passes on what was reached. Default: no limit, or 60 if
    `steps` is set."""
    step_is: StepKind = "optimizer"
    """What counts as a step. With any but `optimizer`, only speed is checked, unless `forward` comes with
    `numerics`."""
    warmup: int = Field(1, ge=0)
    """How many first steps have their time reported apart."""
    samples_per_step: Text | None = None
    """The samples in a step over all ranks: a number, or a product such as `"{batch} * 2"`."""
    timed: bool = True
    """A timed job has the machine to itself. Other jobs run in parallel and report no timings."""
    timeout: float = Field(DEFAULT_TIMEOUT, gt=0)
    """The seconds after which a job is killed."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    """Seeds Python, NumPy and torch before the script starts."""
    deterministic: bool = False
    """Turns on torch's deterministic algorithms."""
    dropout: bool = True
    """With `false`, dropout is off in every run."""
    remedies: bool = True
    """Whether samestep may seed, use deterministic algorithms and turn dropout off by itself."""
    writable: Listed[Text] = []
    """Paths that a run may really change, relative to its working directory."""
    baseline: bool = True
    """Whether each side is also checked against its stored baseline."""
    work: Annotated[list[Counter], BeforeValidator(_counters)] = []
    """The counters of work that must not grow, or `true` for all."""
    check: bool = False
    """Whether each side must repeat itself and stay finite without remedies."""
    converge: Annotated[ConvergeKeys | None, BeforeValidator(_switch)] = None
    """Judges the sides by how well they end over several seeds. Give `true` or the keys below."""
    repeats: int = Field(1, ge=1, le=1000)
    """How often each side is run. It cannot be combined with `log` or `read_output`."""
    topology: Listed[TopologyName] = []
    """Nodes and processes for torchrun, such as `2n8g`. Each is a case."""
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
    """`auto` takes CUDA if torch can. `cpu` hides the GPUs. With `cuda`, training on the CPU fails."""
    strict: bool = True
    """Whether an inconclusive `report`, `metrics` or `reproduce` exits with an error."""
    share_import: bool = False
    """Whether CPU jobs start as forks of a process that has imported their libraries."""
    serving_folder: bool = False
    """Whether serving tables go to `results/serving/`, and not to `results/`. `init` turns it on."""
    claims: Listed[Text] = ["workflow/claims/*.yaml"]
    """The claims files that `reproduce` checks, as glob patterns."""
    corpus: Text | None = None
    """A folder with copies of the claims' logs, which are then not fetched."""
    suites: dict[Name, Suite] = Field(min_length=1)
    """The suites, by name."""


class Options(Section):
    """What `--config` takes."""

    suite: str | None = None
    """Runs only these suites, separated by commas."""
    case: str | None = None
    """Runs only the case of this name, or those with these values, as in `case=batch_size=16`."""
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
    """The branch that this one would be merged into. Each side is also judged against its baselines."""
    experiment: str | None = None
    """The row that serving suites get in their tables. Default: the suite's name."""
    name: str | None = None
    """What `publish` calls the report."""

    def what_is_run(self) -> dict[str, str]:
        given = self.model_dump(include={"suite", "case", "device", "threads", "python"}, exclude_none=True)
        return {key: str(value) for key, value in given.items()}
