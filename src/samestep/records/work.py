"""Where the time of a side's steps goes, and how much work they do. Baselines hold the work."""

from typing import NamedTuple, get_args

from samestep.common.stored import Stored
from samestep.config.cases import Counter
from samestep.run.result import Run

COUNTERS: tuple[Counter, ...] = get_args(Counter)


class Site(Stored):
    source: str
    """As file:number."""
    line: int
    """A checksum of the line's text."""
    count: float


class Work(Stored):
    counts: dict[str, float]
    """The first rank's. Graph breaks and recompiles are per run, and the others per step."""
    steps: int = 0
    """How many were counted."""
    sites: dict[str, list[Site]] = {}
    """The lines that the host syncs and the graph breaks come from."""
    samples: float | None = None
    tokens: float | None = None
    """What the model gets in a step, over all ranks."""


class Cost(NamedTuple):
    name: str
    phase: str
    module: str
    source: str
    line: int
    seconds: float
    calls: float
    """Both are those of a step."""
    idle: float = 0
    """The share of its seconds in which a GPU had nothing to do."""


class Profile(Stored):
    work: Work
    costs: list[Cost]
    gpu: str | None = None
    trace: str | None = None
    """The file that Perfetto can open."""


def extract_profile(run: Run) -> Profile | None:
    """None if the run failed, or ended too soon."""
    results = [each["result"] for each in run["trainers"] if each["result"]]
    ranks = [each.get("profile") for each in results]
    if run["status"] != "completed" or not ranks or None in ranks or not (steps := ranks[0].get("steps")):
        return None
    first, gpu = ranks[0], results[0]["software"]["gpu"]
    counts = {name: first["in_run"].get(name, first["in_steps"].get(name, 0) / steps) for name in COUNTERS}
    sites = {
        name: [
            Site(source=source, line=line, count=count / (1 if name in first["in_run"] else steps))
            for source, line, count in own
        ]
        for name, own in first["sites"].items()
    }
    inputs = {
        name: sum(each.get(name, 0) for each in ranks) / steps or None for name in ("samples", "tokens")
    }
    return Profile(
        work=Work(counts=counts, steps=steps, sites=sites, **inputs),
        costs=first["costs"],
        gpu=gpu and gpu["name"],
    )
