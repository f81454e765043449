"""Tables of results: "Speed stats" comments, the inference benchmark's markdown, and DLPerf's JSON."""

import itertools
import re
from typing import Any

from samestep.logs.collector import Collector
from samestep.logs.kinds import Document, head_matches
from samestep.logs.parsing import NUMBER, from_json, matched
from samestep.logs.source import Source

_RULE = re.compile(r"\s*\|(?: *:?-+:? *\|)+\s*")
_MEASURE = re.compile(rf"({NUMBER})(?: *(?:\+/-|±) *({NUMBER}))?")


def _speed_stats(source: Source, out: Collector) -> None:
    """Each case has three lines: the candidate's time, the reference's time and the relative speed."""
    sides: list[dict[str, Any]] = []
    for line in out.numbered(source.text().splitlines()):
        mark = "fail" if "❌" in line else "pass" if "✔" in line else None
        line = line.lstrip("❌❔✔\ufe0f ")[:2000]
        with out.attempt(line):
            if found := re.match(r"[CG]PU Name: (.*)", line):
                out.summary["device"] = found[1].strip()
            elif " time: " in line:
                pattern = r"(.*) time: #m?s \(= (#)(m?)s / (\d+)(?:, (.*))?\)"
                name, total, milli, steps, case = matched(pattern, line).groups()
                seconds = float(total) / int(steps) / (1000 if milli else 1)
                sides.append({"name": name, "seconds": seconds, "case": case or "", "mark": mark})
            elif line.startswith("Relative speed"):
                (new, old), sides = sides[-2:], []
                row = {"case": new["case"], "candidate": new["name"], "reference": old["name"]}
                row |= {"candidate_time": new["seconds"], "reference_time": old["seconds"]}
                row["relative_speed"] = float(matched(r"Relative speed: (#)x? \(", line)[1])
                out.rows.append(row | {"budget_mark": new["mark"], "speed_mark": mark})


def _markdown(source: Source, out: Collector) -> None:
    header: list[str] = []
    lines = source.text().splitlines()
    for line, following in out.numbered(itertools.pairwise([*lines, ""])):
        cells = [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line.strip())[1:-1]]
        if _RULE.fullmatch(following):
            header = cells
        elif header and line.lstrip().startswith("|") and not _RULE.fullmatch(line):
            with out.attempt(line):
                row: dict[str, Any] = {}
                for name, cell in zip(header, cells, strict=True):
                    found = _MEASURE.fullmatch(cell)
                    row[name] = float(found[1]) if found else cell
                    row |= {f"{name} deviation": float(found[2])} if found and found[2] else {}
                out.rows.append(row)
    if not any(isinstance(value, float) for row in out.rows for value in row.values()):
        raise ValueError("its tables hold no numbers")


def _dlperf(source: Source, out: Collector) -> None:
    for model, cases in from_json(source.text(), whole=True).items():
        out.rows += [{"model": model, "case": case, **figures} for case, figures in cases.items()]


FORMATS = [
    Document(
        "speed-stats",
        lambda source: "Speed stats:" in source.head and "Relative speed" in source.head,
        _speed_stats,
    ),
    Document(
        "markdown", lambda source: any(map(_RULE.fullmatch, source.head_lines())), _markdown, last_resort=True
    ),
    Document("dlperf-result", head_matches(r'\s*\{\s*"[^"]*":\s*\{\s*"\d+n\d+g"'), _dlperf),
]
