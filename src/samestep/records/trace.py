"""The record of one run for a verdict, whatever its spec. A baseline holds a list of them."""

from samestep.common.stored import Stored
from samestep.records.course import Course
from samestep.records.double import Double, Doubles
from samestep.records.look import Entry
from samestep.records.sketches import Distance, Sketches
from samestep.records.soundness import Use
from samestep.records.work import Work
from samestep.run.spec import Spec


class SourceFile(Stored):
    lines: list[int]
    """A digest of each."""
    idle: list[int]
    """The numbers of those that can run, and never did in a computed step."""
    limits: list[tuple[int, int]] = []
    """Lines, each with a whole number that it compares with something or gives a name."""
    sets: list[int] = []
    """The lines that go through a set, whose order may differ from run to run."""


class Trace(Stored):
    """What its spec does not call for is absent."""

    spec: Spec
    starts: int = 1
    """How often the command was started for it."""
    failure: str = ""
    """Why it shows nothing of the first steps."""
    has_asserted: bool = False
    """Whether the script's own assertion failed, as a check of a dtype does in float64."""
    lacked_memory: bool = False
    dtypes: dict[str, tuple[str, ...]] = {}
    """In an ordinary run, those that each kernel got."""
    refusal: str = ""
    """Why protection stopped it. What it showed, or failed to show, must then decide nothing."""
    sketches: Sketches | None = None
    double: Double | None = None
    course: Course | None = None
    look: list[Entry] = []
    uses: list[Use] = []
    sources: dict[str, SourceFile] = {}
    """The user's modules, where the other side has other code. An empty path says that it was compiled."""
    work: Work | None = None
    distance: Distance | None = None
    """A baseline keeps this in place of sketches: how far the run is from the one that it alters."""
    noise: Doubles | None = None
    """And this in place of a jittered run's `double`: its largest error at each step."""
