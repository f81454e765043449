"""How a side is run for a verdict on its numbers. The ordinary run is `Spec()`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from samestep.probe.check.chance import ALL

MOST_STEPS = 100_000_000
ALL_CALLS = 10**9

Fed = tuple[tuple[int, ...], tuple[int, ...], bool]
"""A prompt, the tokens that follow it, and whether they were drawn at random."""
TokenPlace = tuple[int, int, int, int, int]
"""The number of a model's call, then a row and the count of rows, and a position and the count of those."""


@dataclass(frozen=True)
class Plan:
    """How a run goes on after its first steps. Steps count from 1, and include the validation before them."""

    last: int = MOST_STEPS
    """The step after which it is stopped."""
    expected_steps: int = field(default=0, compare=False)
    """How many it is likely to take, if another run has shown that."""
    seconds: float = 0
    """If not zero, it is also stopped this long after its first steps."""
    budget: float = 0
    """If not zero, the run chooses the next three itself, and computes for about this many seconds."""
    leading: int = MOST_STEPS + 1
    """How many steps are computed from the start."""
    chosen: tuple[int, ...] = ()
    """The later steps that are computed."""
    validations: tuple[tuple[int, int], ...] = ()
    """Steps, each with how many of a model's calls are computed in its validation."""
    forwards: int = ALL_CALLS
    """The same for the other steps that are computed."""
    single_steps: int = 1 << 15
    """After so many, the steps that are skipped are kept only as means over blocks."""
    singly: tuple[int, int] = (0, 0)
    """The first and the last of some later steps that are kept one by one all the same."""
    stands_still: bool = False
    """Whether counts and answers stay as they are in skipped steps, for a script that cannot bear more."""
    surge: tuple[int, float] = (0, 1)
    """A step, and a factor for its gradients that makes any clipping act."""
    tokens: tuple[Fed, ...] = ()
    """What a script that only infers is to generate, whatever it chooses."""
    varied: bool = False
    """Whether the answers that stand in for skipped forwards are scaled at random."""
    keep_after: int = 0
    """If not zero, what the script has written by that step is kept for a run that resumes."""
    resumes: bool = False
    """Whether it finds what the last such run kept, as if it had written that."""

    def also_computing(self, steps: Iterable[int]) -> "Plan":
        return replace(self, chosen=tuple(sorted({*self.chosen, *steps})))


Seeks = Literal["", "lines", "operator", "memory", "birth", "data"]
"""First draws and sets, an operator that varies, unwritten memory, a NaN's operator, or its Python line."""


@dataclass(frozen=True)
class Scrutiny:
    """For a run that is only watched. A source of chance is held unless it is loose. See probe/check/."""

    loose: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    """Held although all are loose. A seed of the script's own is replaced only if it is here."""
    hash_seed: int = 1
    """Python's, where "hash" is loose."""
    seeks: Seeks = ""
    seed: int | None = None
    """For `samestep converge`: the run's number, from 0. It varies the generators that have no seed."""
    shifts_seeds: bool = False
    """Whether it also varies the seeds that the script sets."""

    @property
    def is_hash_loose(self) -> bool:
        return "hash" in self.loose or (ALL in self.loose and "hash" not in self.held)


@dataclass(frozen=True)
class Spec:
    wide: bool = False
    """Whether it computes in float64, or in float32 if that is the next."""
    width: int = 64
    lean: bool = False
    """Whether what autograd saves is kept off the device, or on the CPU in a file."""
    dtypes: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Those that each kernel gets in the ordinary run."""
    driven: bool = False
    """Whether the optimizer gets a seeded signal in place of the gradients."""
    damped: bool = False
    """Whether each update is cut to a thousandth."""
    dropout: bool = True
    deterministic: bool = False
    jitter: int = 0
    """If not zero, the initial weights are moved so that only this many bits of each stay.

    In a wide run the inputs of kernels are moved too, by a unit of the dtype that each computes in.
    """
    names: tuple[tuple[str, str], ...] = ()
    """The other side's names for its weights. The signal goes by name."""
    focus: int | None = None
    """A step, from 0, in which all that is computed is listed."""
    token: TokenPlace | None = None
    """Narrows the focus to one token."""
    assertions: bool = True
    compiled: bool = True
    """Whether torch.compile stays on in the first steps."""
    counted: bool = False
    """Whether its work is counted, in place of its numbers."""
    scrutiny: Scrutiny | None = None
    again: bool = False
    """Tells a repeat from the run that it repeats."""
    plan: Plan | None = None
    """Without one, it is stopped after its first steps."""

    @property
    def is_ordinary(self) -> bool:
        """Whether its first steps are those of the user's own program."""
        return replace(self, plan=None) == Spec()

    def words(self) -> list[str]:
        """What tells the run from the ordinary one."""
        if self.scrutiny and self.scrutiny.seed is not None:
            return [f"with seed {self.scrutiny.seed}"]
        plan = self.plan or Plan(budget=1)
        words = {
            "from its checkpoint": plan.resumes,
            f"in float{self.width}": self.wide,
            "with little memory": self.lean,
            "driven": self.driven,
            "damped": self.damped,
            "without dropout": not self.dropout,
            "deterministic": self.deterministic,
            "without assertions": not self.assertions,
            "under the profiler": self.counted,
            "to check it": self.scrutiny,
            "again": (self.scrutiny and self.scrutiny != Scrutiny())
            or self.again
            or self.jitter
            or self.focus is not None
            or plan.varied
            or plan.keep_after,
        }
        return [word for word, holds in words.items() if holds]
