"""Records as JSON: one object on each line, a list of objects, or an object of lists."""

import json
import re
from typing import Any

from samestep.logs import names
from samestep.logs.collector import Collector
from samestep.logs.kinds import Document, Lines
from samestep.logs.parsing import Values, flattened, from_json, is_number
from samestep.logs.source import Source


def _add(entry: dict[str, Any], out: Collector) -> None:
    values: Values = flattened(entry)
    if "data_time" in values and "time" in values:
        # OpenMMLab's. Its validation rows are marked only by having no loss, and count epochs as steps.
        values["step_time"] = values.pop("time")
        if not names.losses(values) and "mode" not in values:
            values |= {"mode": "val", "epoch": values.pop("step", None)}
    if names.find(values, (*names.STEP, *names.EPOCH)) or names.losses(values):
        out.by_names(values)


def _entries(data: Any, out: Collector) -> list[Any]:
    if isinstance(data, list):
        return data
    lists = {name: values for name, values in data.items() if isinstance(values, list) and values}
    if histories := [values for values in lists.values() if isinstance(values[0], dict)]:
        out.summarise(data)
        return [entry for history in histories for entry in history]
    # As pandas writes a table.
    lists = lists or {name: [*values.values()] for name, values in data.items() if isinstance(values, dict)}
    if not names.losses(lists) or any(is_number(data[name]) for name in names.losses(data)):
        return [data]
    if len(set(map(len, lists.values()))) > 1:
        raise ValueError("its lists differ in length, so their steps are not known")
    out.summarise(data)
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _whole(source: Source, out: Collector) -> None:
    for entry in out.numbered(_entries(from_json(source.text(), whole=True), out)):
        with out.attempt(str(entry)):
            _add(entry, out)
    if not any(name for table in out.tables.values() for name in names.losses(table.samples)):
        raise ValueError("it holds no loss that is a number")


def _is_whole(source: Source) -> bool:
    head = source.head.lstrip()
    if not re.match(r'(\[\s*)?\{\s*"', head) or not re.search('(?i)"[^"\n]{0,40}loss', head):
        return False
    try:
        return head[0] == "[" or not head[json.JSONDecoder().raw_decode(head)[1] :].strip()
    except ValueError:  # Either one long document, or JSON Lines whose first line is damaged.
        return not re.search(r'\n\{ ?"', head)


FORMATS = [
    Lines(
        "json-lines",
        r'(?m)^ {0,4}\{ ?"|(?:(?<=[-:\]] )(?<!": )|(?<=\]))\{"(?=(?i:step|epoch|iter|loss|train))',
        lambda line, out: _add(from_json(line), out),
        words=('{"', '{ "'),
    ),
    Document("json", _is_whole, _whole, generic=True),
]
