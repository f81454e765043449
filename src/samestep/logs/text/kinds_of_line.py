"""Sorts a log's lines into kinds: those that have the same counters and the same first loss."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from samestep.logs import names
from samestep.logs.collector import Collector, Columns
from samestep.logs.model import Table
from samestep.logs.parsing import is_number
from samestep.logs.prefix import Prefixes, rank_of
from samestep.logs.shapes import SLOT, Group, grouped, values_of
from samestep.logs.source import Source
from samestep.logs.text.blocks import JOINT, Blocks, between_blocks
from samestep.logs.text.fields import Field
from samestep.logs.text.layouts import Layout, announces_validation, column_names, heads_validation, layout_of
from samestep.logs.text.times import tells_step_time

_TELLING = re.compile(r"loss|cost|nll|mse|xent|entropy|ep|step|iter|val|test")
_LONGEST_LINE = 5000
_MOST_SHAPES_KEPT = 20_000
_MOST_KINDS = 1000


@dataclass
class Kind:
    layout: Layout
    example: Group
    """Lines of that layout."""
    fields: dict[str, Field] = field(default_factory=dict)
    columns: Columns = field(default_factory=Columns)

    @cached_property
    def table(self) -> Table:
        return self.columns.table()

    @property
    def counters(self) -> tuple[str, ...]:
        return self.layout.named("epoch", "step", "counter")

    @property
    def losses(self) -> tuple[str, ...]:
        """The training losses."""
        return self.layout.named("loss", validation=False)

    @property
    def first_line(self) -> int:
        return int(self.table["line"][0])


def kinds_in(source: Source, out: Collector) -> list[Kind]:
    kinds: dict[object, Kind] = {}
    seen: dict[str, tuple[Layout, str]] = {}
    spellings: dict[str, str] = {}
    header, dates, blocks = list[str](), Prefixes(), Blocks()
    headed, announced = set[int](), set[int]()
    for first, chunk in between_blocks((first, _plain(chunk)) for first, chunk in source.chunks()):
        out.unterminated = "" if chunk.endswith("\n") else chunk
        for group in grouped(first, chunk, joined=blocks.joined):
            shape = group.shape
            if len(shape) > _LONGEST_LINE and JOINT not in shape:
                continue
            header = column_names(shape) or header
            if heads_validation(shape):
                headed.update((group.lines + 1).tolist())
            elif announces_validation(shape):
                announced.update((group.lines + 1).tolist())
            if SLOT not in shape or not (header or _TELLING.search(shape.lower())):
                continue
            layout, earlier = seen.get(shape) or (_layout(group, header, headed, announced), "")
            layout = layout if earlier else _respelt(layout, spellings)
            if out.unterminated and _is_cut(group, earlier):
                out.context = {"line": first}
                if layout.named("loss"):
                    out.reject(chunk)
                continue
            if len(seen) < _MOST_SHAPES_KEPT:
                seen[shape] = layout, group.texts[-1, -1]
            if (key := _key(layout, shape)) and (
                key in kinds or len(kinds) < _MOST_KINDS or layout.named("loss")
            ):
                _add(kinds.setdefault(key, Kind(layout, group)), layout, group, dates)
    return list(kinds.values())


def _layout(group: Group, header: list[str], headed: set[int], announced: set[int]) -> Layout:
    """`headed` are the lines below one such as "Test:", and `announced` below one such as "Evaluating"."""
    texts = list(group.texts[0])
    layout = layout_of(group.shape, texts, header, group.lines[0] in headed)
    says_itself = layout.named("epoch", "step", "counter") or layout.named("loss", validation=True)
    if group.lines[0] in announced and not says_itself and announced.issuperset(group.lines.tolist()):
        return layout_of(group.shape, texts, header, True)
    return layout


def _plain(chunk: str) -> str:
    """Empties progress bars, and takes the commas out of 10,500."""
    if "%|" in chunk:
        chunk = re.sub(r"%\|[^|\n]{0,500}\|", "%||", chunk)
    if "/step" in chunk or "ETA" in chunk:
        chunk = re.sub(r"\[[=>.]{5,}\]|━+", "[=]", chunk.replace("\b", ""))
    if re.search(r",\d\d\d", chunk):
        grouped_digits = r"(?<![\d.,])(?<!\d:)[1-9]\d{0,2}(?:,\d{3})+(?!\d)"
        chunk = re.sub(grouped_digits, lambda found: found[0].replace(",", ""), chunk)
    return chunk


def _respelt(layout: Layout, spellings: dict[str, str]) -> Layout:
    """Gives each name the letter case and the punctuation that it first had."""
    fields = [replace(f, name=spellings.setdefault(names.plain(f.name), f.name)) for f in layout.fields]
    is_distinct = len({each.name for each in fields}) == len({each.name for each in layout.fields})
    return replace(layout, fields=tuple(fields)) if is_distinct else layout


def _is_cut(group: Group, earlier: str) -> bool:
    """Whether a line without a line end stops within a number. `earlier` ended the last line of its shape."""
    if not re.search(rf"{SLOT}[.eE+-]*$", group.shape):
        return False
    return not earlier or len(group.texts[0, -1].partition(".")[2]) < len(earlier.partition(".")[2])


def _key(layout: Layout, shape: str) -> object:
    counters = layout.named("epoch", "step", "counter")
    if losses := layout.named("loss", validation=False):
        return "training", counters, losses[0], layout.bar, layout.sums_up
    if validated := layout.named("loss", "loss" if layout.bar else "value", validation=True):
        return "validation", counters, validated[0], layout.bar
    # A heading, such as "Epoch 2/10", or a step's time. Other lines that mention one must not join it.
    is_telling = layout.named("epoch", "step") or any(map(tells_step_time, layout.fields))
    return is_telling and ("heading", counters, names.plain(shape)[:40])


def _add(kind: Kind, layout: Layout, group: Group, dates: Prefixes) -> None:
    if len(group.lines) > len(kind.example.lines):
        kind.layout, kind.example = layout, group
    columns, texts = {"line": group.lines.astype(float)}, {}
    for each, printed in zip(layout.fields, group.texts.T, strict=True):
        if each.role != "ignored" and each.name != "line":
            kind.fields.setdefault(each.name, each)
            columns[each.name] = values_of(printed, dates)
            texts[each.name] = list(filter(is_number, printed[:50]))
            if (scale := each.seconds) and (usual := kind.fields[each.name].seconds) and scale != usual:
                columns[each.name] *= scale / usual
    if "rank" not in columns and (rank := rank_of(group.shape)):
        columns["rank"] = np.full(len(group.lines), float(rank))
    kind.columns.extend(columns, texts)
