"""What the launcher is asked to run."""

from dataclasses import dataclass, field
from typing import Literal

# The config, `compare` and `bisect` share these, and the defaults of Job.
DEFAULT_STEPS = 10
DEFAULT_THREADS = 1
DEFAULT_TIMEOUT = 600
DEFAULT_FOLLOW_SECONDS = 60

StepKind = Literal["optimizer", "batch", "forward", "process"]
"""A round of the optimizers, a loader's batch, a model's forward, or the whole command."""


@dataclass(frozen=True)
class OpenLoop:
    """The settings of an open-loop trace. See Tracer in probe/openloop/tracer.py."""

    kind: str = "plain"
    bits: int = 23
    renames: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Watch:
    """The settings of a run that is watched closely. See probe/double/tracer.py and probe/rounding.py."""

    wide: bool = True
    """Whether it computes in float64."""
    driven: bool = False
    """Whether the optimizer gets a seeded signal in place of the gradients."""
    damped: bool = False
    """Whether each update is cut to a thousandth."""
    jitter: bool = False
    """Whether the initial weights are moved by a few rounding units."""
    focus: int | None = None
    """A step whose operators are listed."""


@dataclass(frozen=True)
class Follow:
    """The settings of a run that is followed to its end. See probe/follow/."""

    leading: int
    """How many of the first steps are computed."""
    chosen: tuple[int, ...] = ()
    """The later steps that are computed. A step includes the validation before it."""
    forwards: int = 8
    """How many of a model's calls without gradients are computed in such a step."""
    wide: bool = False
    damped: bool = False
    compiled: bool = False
    """Whether torch.compile stays on."""
    varied: bool = False
    """Whether the answers that stand in for forwards are scaled at random."""
    again: bool = False
    """Tells a repeat from the run that it repeats."""
    keep_in: str | None = None
    keep_after: int = 0
    """What the script has written after that step is copied to that folder."""
    start_from: str | None = None
    """Such a folder, whose files the script finds as if it had written them."""


@dataclass(frozen=True)
class Profiling:
    """The settings of a run under torch's profiler. See probe/profiling/."""

    skipped: int = 3
    """The steps before it begins."""
    keep_as: str | None = None
    """The file that gets the trace."""


@dataclass(frozen=True, order=True)
class Topology:
    nodes: int
    processes: int
    """On each node."""

    @classmethod
    def parse(cls, name: str) -> "Topology":
        return cls(*map(int, name.removesuffix("g").split("n")))

    @property
    def ranks(self) -> int:
        return self.nodes * self.processes

    def __str__(self) -> str:
        return f"{self.nodes}n{self.processes}g"


@dataclass(frozen=True)
class Job:
    """Paths are absolute, or relative to the project. The command and `inputs` are relative to `cwd`."""

    argv: list[str]
    steps: int
    python: str | None = None
    cwd: str = "."
    env: dict[str, str] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    device: str = "cpu"
    """Any but "cpu" leaves the GPUs visible."""
    threads: int | None = DEFAULT_THREADS
    """None leaves it to the environment."""
    timed: bool = True
    timeout: float = DEFAULT_TIMEOUT
    demands: list[str] = field(default_factory=list)
    """The run fails unless training took place in its "python", or on "cuda"."""
    seed: int | None = None
    deterministic: bool = False
    dropout: bool = True
    remedies: bool = True
    """Whether samestep may seed it, turn its dropout off and make it deterministic, where that is needed."""
    open_loop: OpenLoop | None = None
    watch: Watch | None = None
    follow: Follow | None = None
    profiling: Profiling | None = None
    writable: list[str] = field(default_factory=list)
    """The paths that it may change. What it writes elsewhere is thrown away."""
    kept: list[str] = field(default_factory=list)
    """Glob patterns, relative to the project, of the files that an ordinary run writes despite protection."""
    step: StepKind | Literal["auto"] = "optimizer"
    """Only a job that takes turns can leave it to the probe."""
    serving: bool = False
    """Whether it prints a summary of the requests that it served."""
    repeats: int = 1
    topology: Topology | None = None
    gpus: int | None = None
    """How many it gets on each node. None gives it all that are visible."""
    visible_devices: str | None = None
    """The GPUs that the launcher gave it, as a value of CUDA_VISIBLE_DEVICES."""
    on_cluster: bool = False
    """Whether it runs in a SLURM allocation of its own."""
    share_import: bool = False
    revision: str | None = None
    """The commit that it runs in place of the working tree."""
    checkouts: str | None = None
    """The folder in which the launcher checks that commit out. `cwd` lies in the checkout."""

    @property
    def nodes(self) -> int:
        return self.topology.nodes if self.topology else 1

    @property
    def is_spread(self) -> bool:
        """Whether it runs on several machines."""
        return self.on_cluster and self.nodes > 1

    @property
    def is_traced(self) -> bool:
        return bool(self.open_loop or self.watch or self.follow or self.profiling)

    @property
    def alteration(self) -> str:
        """A name for how the probe changes what torch computes. Each has its own compile cache."""
        names = [] if self.dropout else ["no-dropout"]
        if self.open_loop:
            names.append(f"open-loop-{self.open_loop.kind}-{self.open_loop.bits}")
        return "_".join(names)
