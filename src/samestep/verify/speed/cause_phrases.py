"""Why a side is faster or slower, and what else it costs, in words."""

from samestep.records.measurement import Measurement
from samestep.verify.speed import work_phrases
from samestep.verify.speed.models import Cause, Explanation, SideSpeed, SpeedFinding

_PHASES = {"data": "waiting for data", "rest": "the rest"}
_NAMES = {
    "DataLoader": "waiting for the DataLoader",
    "compiling": "recompiling",
    "recomputation": "recomputation of activations",
    "synchronisation": "synchronisation by reading values",
}
_MOST_SHOWN = 3


def of_profiles(why: Explanation, measurement: Measurement) -> list[str]:
    if not measurement.profiles:
        return []
    old, new = measurement.profiles
    traces = [f"Traces for Perfetto: {old.trace} and {new.trace}"] if why.causes else []
    return [*causes(why), *work_phrases.changes(old.work, new.work), *traces]


def causes(why: Explanation) -> list[str]:
    if not why.causes:
        return []
    least = max(map(abs, why.phases.values())) / 20
    phases = sorted(why.phases.items(), key=lambda each: -abs(each[1]))
    parts = [
        f"{_PHASES.get(name, name)} {_signed(seconds)}" for name, seconds in phases if abs(seconds) > least
    ]
    lines = [f"The difference in a step: {', '.join(parts)}."]
    lines += [f"  {_cause(each)}" for each in why.causes[:_MOST_SHOWN]]
    modules = ", ".join(f"{each.name} {_signed(each.seconds)}" for each in why.modules[:_MOST_SHOWN])
    return lines + ([f"By module: {modules}."] if modules else [])


def _cause(cause: Cause) -> str:
    phase = f" in {cause.phase}" if cause.phase in ("forward", "backward") else ""
    name = f"{_NAMES.get(cause.name, cause.name)}{phase}"
    return f"{_signed(cause.seconds)}  {name}" + (f", at {cause.source}" if cause.source else "")


def _signed(seconds: float) -> str:
    return f"{seconds * 1000:+.{0 if abs(seconds) >= 0.1 else 1 if abs(seconds) >= 0.002 else 3}f} ms"


def throughput(old: SideSpeed, new: SideSpeed) -> list[str]:
    rates = {
        "samples/s": (new.samples_per_second, old.samples_per_second),
        "tokens/s": (new.tokens_per_second, old.tokens_per_second),
    }
    parts = [
        f"{now:,.{0 if now >= 100 else 2}f} {unit} against {before:,.{0 if now >= 100 else 2}f}"
        for unit, (now, before) in rates.items()
        if now and before
    ]
    parts += [f"MFU {new.mfu:.1%} against {old.mfu:.1%}"] if new.mfu and old.mfu else []
    return [f"{', '.join(parts)}."] if parts else []


def side_costs(check: SpeedFinding) -> list[str]:
    """Those that differ."""
    lines = []
    if (own := check.memory) and own.verdict in ("more", "less"):
        sizes = f"{own.candidate / 2**20:,.0f} MiB against {own.reference / 2**20:,.0f}"
        lines.append(f"It takes {own.verdict} memory: {sizes} at the peak.")
    if (own := check.first_step) and own.verdict in ("more", "less"):
        when = "later" if own.verdict == "more" else "sooner"
        lines.append(f"Its first step ends {when}: after {own.candidate:.1f} s against {own.reference:.1f}.")
    return lines
