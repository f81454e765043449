"""Records as JSON: one object on each line, a list of objects, or an object of lists."""

import re
from typing import Any

from samestep.logs import names
from samestep.logs.collector import Collector
from samestep.logs.kinds import Document, Lines, counting_failure
from samestep.logs.parsing import Values, flattened, from_json
from samestep.logs.prefix import seconds_of
from samestep.logs.source import Source


def _add(entry: dict[str, Any], out: Collector) -> None:
    values: Values = flattened(entry)
    if (name := names.find(values, names.TIMESTAMP)) and ":" in str(values[name]):
        values[name] = seconds_of(values[name])
    if "data_time" in values and "time" in values:
        # OpenMMLab's. Its validation rows are marked only by having no loss, and count epochs as steps.
        values["step_time"] = values.pop("time")
        if not names.losses(values) and "mode" not in values:
            values |= {"mode": "val", "epoch": values.pop("step", None)}
    if names.find(values, (*names.STEP, *names.EPOCH)) or names.losses(values):
        out.by_names(values)


def _whole(source: Source, out: Collector) -> None:
    data = from_json(source.text())
    if isinstance(data, dict):
        lists = {name: values for name, values in data.items() if isinstance(values, list)}
        out.summarise(data)
        if len(set(map(len, lists.values()))) > 1:
            raise ValueError("its lists differ in length, so their steps are not known")
        data = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    for number, entry in enumerate(data, 1):
        out.context = {"line": number}
        with counting_failure(str(entry), out):
            _add(entry, out)


def _is_whole(source: Source) -> bool:
    if re.match(r'\s*\{\s*"format_version"', source.head):
        return False
    listed = re.match(r'\s*\[\s*\{\s*"', source.head) and re.search('(?i)"[^"\n]{0,40}loss', source.head)
    return bool(listed or re.match(r'(?is)\s*\{[^{]*?loss[^"\n]{0,40}"\s*:\s*\[', source.head[:20000]))


FORMATS = [
    Lines(
        "json-lines",
        r'(?m)^ {0,4}\{ ?"|(?<=[-:\]] )(?<!": )\{"(?=(?i:step|epoch|iter|loss|train))',
        lambda line, out: _add(from_json(line), out),
        words=('{"', '{ "'),
    ),
    Document("json", _is_whole, _whole),
]
