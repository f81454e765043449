"""samestep's own records and baselines."""

import re

from samestep.logs.collector import Collector
from samestep.logs.kinds import Document
from samestep.logs.model import Ending
from samestep.logs.parsing import from_json
from samestep.logs.source import Source
from samestep.logs.terms import EXACT, Precision

# By its first keys, or by its digests if a tool has sorted the keys.
_RECORD = re.compile(
    r'\s*\{\s*"(format_version":\s*\d+,\s*"(command|run)"|command":.{0,9999}"digests":\s*\{\s*"buffers")',
    re.DOTALL,
)


def _read(source: Source, out: Collector) -> None:
    stored = from_json(source.text(), whole=True)
    if stored["format_version"] != 1:
        raise source.error(f"has format version {stored['format_version']}, and this samestep reads 1.")
    record = stored.get("record", stored)
    timing, logged = record["timing"] or {}, record.get("log") or {}
    seconds = [] if logged else timing.get("warmup_seconds", []) + timing.get("step_seconds", [])
    out.precision = Precision(**logged["precision"]) if logged else EXACT
    out.summary["status"] = record["status"]
    out.ending = Ending(record["status"], record["cause"], record["digests"])
    if record["status"] != "ok":
        out.warnings.append(f"The run failed: {record['cause']}.")
    for i, loss in enumerate(record["losses"]):
        out.context = {"line": i + 1}
        epoch, step = logged["places"][i] if logged else (None, i + 1)
        out.training(
            {"epoch": epoch, "step": step, "loss": loss, "step_time": seconds[i] if seconds else None}
        )


FORMATS = [
    Document(
        "samestep",
        lambda source: _RECORD.match(source.head),
        _read,
    )
]
