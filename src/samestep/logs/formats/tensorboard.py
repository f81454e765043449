"""The scalars in a TensorBoard event file.

TensorBoard's own reader takes seconds to import, and only a few fields of its protocol buffers are needed.
"""

import struct
from collections.abc import Iterator
from typing import Any

import google_crc32c

from samestep.logs.collector import Collector
from samestep.logs.kinds import Document, head_matches
from samestep.logs.parsing import Values, from_json
from samestep.logs.source import MAX_DOCUMENT, Source
from samestep.logs.terms import Precision

# Field numbers of Event, of Summary.Value and of TensorProto.
_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _CONTENT = 1, 4
_FLOATS = {1: ("<f", 5), 2: ("<d", 6)}
"""By dtype: the layout, and the field that holds such values."""


def _is_intact(data: bytes, checksum: bytes) -> bool:
    crc = google_crc32c.value(data)
    return bool(struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF) == checksum)


def _events(source: Source, out: Collector) -> Iterator[bytes]:
    rest = bytearray()
    for block in source.blocks():
        rest += block
        while len(rest) >= 12:
            size = int.from_bytes(rest[:8], "little")
            if not _is_intact(bytes(rest[:8]), bytes(rest[8:12])) or size > MAX_DOCUMENT:
                out.warnings.append("An event's length is damaged, so the rest of the file was not read.")
                return
            if len(rest) < size + 16:
                break
            if _is_intact(event := bytes(rest[12 : 12 + size]), bytes(rest[12 + size : 16 + size])):
                yield event
            else:
                out.reject("an event that fails its checksum")
            del rest[: size + 16]
    if rest:
        out.warnings.append(f"The last event is cut short, and its {len(rest)} bytes were left out.")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for i, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, at + i + 1
    raise ValueError


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 == 0:
            value, at = _varint(data, at)
            yield key >> 3, value
        else:
            size, at = _varint(data, at) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], at)
            yield key >> 3, data[at : at + size]
            at += size


def _scalar(value: dict[int, Any]) -> float | None:
    data, layout = value.get(_SIMPLE_VALUE, b""), "<f"
    if (tensor := dict(_fields(value.get(_TENSOR, b"")))).get(_DTYPE) in _FLOATS:
        layout, field = _FLOATS[tensor[_DTYPE]]
        data = tensor.get(_CONTENT) or tensor.get(field, b"")
    return struct.unpack(layout, data)[0] if len(data) == struct.calcsize(layout) else None


def _read(source: Source, out: Collector) -> None:
    rows: list[tuple[int, Values]] = []
    latest: dict[int, Values] = {}
    for data in out.numbered(_events(source, out)):
        with out.attempt("an event"):
            event = dict(_fields(data))
            step, time = event.get(_STEP, 0), struct.unpack("<d", event[_WALL_TIME].ljust(8)[:8])[0]
            for value in (dict(_fields(each)) for _, each in _fields(event.get(_SUMMARY, b""))):
                tag, scalar = value[_TAG].decode(errors="replace"), _scalar(value)
                if scalar is None:
                    out.not_numbers.add(tag)
                    continue
                # Each tag is an event of its own. One that comes again for a step begins a new record.
                if step not in latest or (tag in latest[step] and tag != "epoch"):
                    rows.append((out.context["line"], row := {"step": step, "timestamp": time}))
                    latest[step] = row
                latest[step][tag] = scalar
    out.precision = Precision(decimals=300, digits=7)  # float32
    for number, row in rows:
        out.context = {"line": number}
        with out.attempt(f"step {row['step']}"):
            out.by_names(row)


def _download(source: Source, out: Collector) -> None:
    """The JSON that TensorBoard's page offers for one scalar. Its CSV is read as any table is."""
    for row in out.numbered(from_json(source.text(), whole=True)):
        with out.attempt(str(row)):
            out.by_names(dict(zip(("Wall time", "Step", "Value"), row, strict=True)))


FORMATS = [
    Document("tensorboard", lambda source: _is_intact(source.start[:8], source.start[8:12]), _read),
    Document(
        "tensorboard-json", head_matches(r"\s*\[\s*\[[^,\[\]]+,[^,\[\]]+,[^,\[\]]+\]\s*[,\]]"), _download
    ),
]
