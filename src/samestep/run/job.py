"""What the launcher is asked to run."""

import math
from dataclasses import dataclass, field
from typing import Literal

from samestep.run.spec import Spec

# The config, `compare` and `bisect` share these, and the defaults of Job.
DEFAULT_STEPS = 10
DEFAULT_THREADS = 1
DEFAULT_TIMEOUT = 600
_FOLLOW_BEYOND_STEPS = 60

StepKind = Literal["optimizer", "batch", "forward", "process"]
"""A round of the optimizers, a loader's batch, a model's forward, or the whole command."""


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
    spec: Spec | None = None
    """Without one, only its losses, digests and times are recorded."""
    checkpoint: str | None = None
    """The folder that keeps the files of a run that is to be resumed."""
    profiling: Profiling | None = None
    reads_source: bool = False
    """Whether its code is another than the other side's. A run by that side's plan then notes its lines."""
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
    preamble: list[str] | None = None
    """For timing, the imports that both sides share. See preamble.py."""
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
        return bool(self.spec or self.profiling)

    @property
    def alteration(self) -> str:
        """A name for how the probe changes what torch computes. Each has its own compile cache."""
        return "" if self.dropout else "no-dropout"


def time_for_following(seconds: float | None, has_steps: bool) -> float:
    """Infinite for the whole run. Whoever names the steps asks for those, and gets a look at the rest."""
    return (_FOLLOW_BEYOND_STEPS if has_steps else math.inf) if seconds is None else seconds
