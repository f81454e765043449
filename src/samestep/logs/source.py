"""Reads a file as bytes or text, gzipped or not. Size limits keep a damaged file from filling memory."""

import codecs
import contextlib
import gzip
import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from samestep.common.errors import UserError

MAX_LINE = 8 << 20
MAX_DOCUMENT = 256 << 20
MAX_EXPANSION = 250
"""The largest compression ratio that is accepted beyond the first 64 MiB. Real logs shrink 10 to 50 times."""

_BLOCK = 1 << 18
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")


class Source:
    """An open file that can be read many times. `start` is its first block, and `head` that block as text."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name, self._file = name, file
        self.warnings: dict[str, None] = {}
        self.start = next(self.blocks(), b"")[:_BLOCK]
        # A file that was truncated under its writer starts with a hole of zeros, which is no text.
        self._encoding = json.detect_encoding(re.sub(rb"\A\0{4,}", b"", self.start))
        self.head = _tidy(self.start.decode(self._encoding, "replace"))

    def head_lines(self) -> list[str]:
        """The lines of `head` that are complete and not blank."""
        lines = self.head.split("\n")
        return [line for line in lines[: -1 if len(self.start) == _BLOCK else None] if line.strip()]

    def error(self, complaint: str) -> UserError:
        return UserError(f"{self.name}: {complaint}")

    def blocks(self) -> Iterator[bytes]:
        self._file.seek(0)
        packed = self._file.read(2) == b"\x1f\x8b"
        self._file.seek(0)
        return self._unpacked() if packed else iter(lambda: self._file.read(_BLOCK), b"")

    def content(self) -> bytes:
        whole = bytearray()
        for block in self.blocks():
            whole += block
            if len(whole) > MAX_DOCUMENT:
                raise self.error(f"must be read whole, and is over the limit of {MAX_DOCUMENT >> 20} MiB.")
        return bytes(whole)

    def text(self) -> str:
        return _tidy(self.content().decode(self._encoding, "replace"))

    def chunks(self) -> Iterator[tuple[int, str]]:
        """Yields runs of whole lines, with the first one's number. Only the last can lack a line end."""
        decoder, rest, number = codecs.getincrementaldecoder(self._encoding)("replace"), "", 1
        for block in self.blocks():
            text = rest + decoder.decode(block)
            # A carriage return at the very end may have its line feed in the next block.
            end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
            chunk, rest = _tidy(text[:end]), text[end:]
            if len(rest) > MAX_LINE:
                raise self.error(f"line {number} is over the limit of {MAX_LINE >> 20} MiB for a line.")
            if chunk:
                yield number, chunk
                number += chunk.count("\n")
        if rest := _tidy(rest + decoder.decode(b"", True)):
            yield number, rest

    def _unpacked(self) -> Iterator[bytes]:
        stream, block, total = gzip.GzipFile(fileobj=self._file, mode="rb"), b"", 0
        try:
            while piece := stream.read1(_BLOCK):
                block, total = block + piece, total + len(piece)
                if total > max(64 << 20, MAX_EXPANSION * self._file.tell()):
                    raise self.error(f"unpacks to over {MAX_EXPANSION} times its size, which is the limit.")
                if len(block) >= _BLOCK:
                    yield block
                    block = b""
        except EOFError:
            self.warnings["The gzip stream is cut short. What it holds was read."] = None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise self.error(f"is a damaged gzip file ({error}).") from None
        if block:
            yield block


@contextlib.contextmanager
def opened(path: Path, name: str) -> Iterator[Source]:
    if path.is_dir():
        raise UserError(f"{name}: is a folder. Name a log in it.")
    with contextlib.ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise UserError(f"{name}: cannot be read: {error.strerror}.") from None
        if not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        yield Source(file, name)


def _tidy(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    # Truncating an open file leaves zeros in it, and joining files leaves byte order marks.
    return text.replace("\0", "").replace("\ufeff", "").replace("\xa0", " ")
