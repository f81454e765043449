"""samestep's own records and baselines."""

from samestep.logs.collector import Collector
from samestep.logs.kinds import Document, head_matches
from samestep.logs.model import Ending
from samestep.logs.parsing import from_json
from samestep.logs.source import Source
from samestep.logs.terms import EXACT, Precision

# By its first keys, or by its digests if a tool has sorted the keys.
_RECORD = (
    r'(?s)\s*\{\s*"(format_version":\s*\d+,\s*"(command|run)"|command":.{0,9999}"digests":\s*\{\s*"buffers")'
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
    for i, loss in out.numbered(enumerate(record["losses"])):
        epoch, step = logged["places"][i] if logged else (None, i + 1)
        step_time = seconds[i] if seconds else None
        out.training({"epoch": epoch, "step": step, "loss": loss, "step_time": step_time})


FORMATS = [Document("samestep", head_matches(_RECORD), _read)]
