"""Names each source of chance, with its place and its smallest remedy."""

from dataclasses import dataclass, replace

from samestep.records.look import Entry
from samestep.records.soundness import Use
from samestep.verify.models import Origin
from samestep.verify.origin import Place, origin_of
from samestep.verify.whole_run.search import Suspect

ENOUGH = "samestep tried that, and the script then repeats itself."
NOT_ENOUGH = "samestep tried the first remedy, and it was not enough."
_SEEDING = {"Python": "random.seed(0)", "NumPy": "np.random.seed(0)", "torch": "torch.manual_seed(0)"}
_IN_ORDER = {
    "as_completed": "Take the futures in the order in which they were submitted, without `as_completed`.",
    "imap_unordered": "Use `imap` in place of `imap_unordered`.",
    "in_order": "Give the DataLoader `in_order=True`.",
}


@dataclass(frozen=True)
class Named:
    cause: str
    remedy: str
    origin: Origin | None = None
    is_seed: bool = False
    is_sure: bool = True


def of_source(source: str, uses: list[Use], look: list[Entry], is_sure: bool) -> Named:
    own = [each for each in uses if each.source == source and each.file]
    first, at = next(iter(own), None), f" at {own[0].place}" if own else ""
    if source == "hash":
        cause = f"it depends on the order of a set, or on the hash of a string{f',{at}' if at else ''}"
        found = Named(cause, "Put `sorted(...)` around the set, or set PYTHONHASHSEED=0.", _origin(first))
    elif source == "listing":
        found = Named(
            f"it depends on the order of a folder's listing{f',{at}' if at else ''}",
            "Put `sorted(...)` around it. Another disk has another order.",
            _origin(first),
        )
    elif source == "delivery":
        remedy = _IN_ORDER[first.how if first else "in_order"]
        found = Named(f"its workers deliver in the order in which they finish,{at}", remedy, _origin(first))
    elif source == "memory":
        found = _of_memory(first, next((each for each in look if each.kind == "unwritten"), None))
    else:
        found = _of_generator(source, own)
    return replace(found, is_sure=is_sure)


def _of_generator(source: str, uses: list[Use]) -> Named:
    name = source.partition(" ")[0]
    made, draw = (
        next((each for each in uses if (each.kind == "draw") == wanted), None) for wanted in (False, True)
    )
    drawn = f", and is first drawn from at {draw.place}" if draw else ""
    if not made:
        remedy = f"Add `{_SEEDING[name]}` before that."
        return Named(f"{name}'s global generator has no seed{drawn}", remedy, _origin(draw), is_seed=True)
    whose = " in a loader's worker" if "worker" in made.process else ""
    if made.kind == "seeded":
        cause = f"{name}'s generator{whose} gets another seed in each run, as from the clock, at {made.place}"
        return Named(cause, "Give it a fixed seed there.", _origin(made), is_seed=True)
    remedy = (
        "Seed it there from `torch.initial_seed()` and the sample's index."
        if whose
        else "Give it a seed there."
    )
    return Named(
        f"a {name} generator{whose} has no seed at {made.place}{drawn}", remedy, _origin(made), is_seed=True
    )


def _of_memory(taken: Use | None, read: Entry | None) -> Named:
    remedy = "Use `zeros` in place of `empty`, or write all of it first."
    if read and read.taken_at:
        file, line = read.taken_at
        cause = (
            f"it reads memory that it takes at {file}:{line} before writing it, in {read.name}{_where(read)}"
        )
        return Named(cause, remedy, Origin(operator="aten.empty", module=read.module, file=file, line=line))
    at = f", perhaps that which is taken at {taken.place}" if taken else ""
    return Named(f"it reads memory before writing it{at}", remedy, _origin(taken))


def of_operator(entry: Entry) -> Named:
    remedy = "Use another operator there. samestep tried torch's deterministic algorithms, in vain."
    if entry.has_remedy:
        remedy = "Add `torch.use_deterministic_algorithms(True)`. samestep tried that, and it is enough here."
    name = f"{entry.name} in {entry.node}" if entry.node else entry.name
    cause = f"{name} gives other results for the same inputs{',' * bool(entry.file)}{_where(entry)}"
    return Named(cause, remedy, origin_of(entry))


def of_unknown(left: Suspect, place: Place | None) -> Named:
    cause = f"an unknown source makes it differ in {left.track.phase or 'its length'} {left.when()}"
    hint = "Look there for the clock, os.urandom, threads, compiled code, or a generator in a library."
    said = [*left.finding("").details, *(place.words if place else [])]
    return Named(cause, " ".join([*said, hint]), place.origin if place else None)


def _where(entry: Entry) -> str:
    return f" at {entry.file}:{entry.line}" if entry.file else ""


def _origin(use: Use | None) -> Origin | None:
    return Origin(file=use.file, line=use.line) if use else None
