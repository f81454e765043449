"""Spares a job the downloads that an earlier start has made, and whose files were thrown away with the rest.

The probe notes each body that arrives through http.client, as those of urllib and requests do. The launcher
keeps those that the job saved as files. Later the same request is answered from there, so the script still
does all that it does with a download, such as unpacking it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import json
import os
import shutil
import threading
from typing import Any

from . import DOWNLOADS, output_path
from .patching import replaces, watch
from .uploads import Answering

_REDIRECTS = (301, 302, 303, 307, 308)
_KEPT_HEADERS = ("content-type", "content-disposition", "etag", "last-modified", "cache-control")
_REMEMBERED = 8


def install(client: Any, folder: str, stores: list[str]) -> None:
    """`client` is the module http.client."""
    connection, asked, chain = client.HTTPConnection, set[str](), threading.local()
    received: list[dict[str, Any]] = []
    for name in ("remove", "unlink"):
        watch(os, name, functools.partial(_before_removing, folder, received))
    end_headers, get_response = connection.endheaders, connection.getresponse

    @replaces(connection, "endheaders")
    def endheaders(self: Any, *args: Any, **kwargs: Any) -> Any:
        lines, self._samestep_key = list(self._buffer), None
        # A redirect may lead to another address each time, so a download is known by its first request.
        first, chain.key = getattr(chain, "key", None), None
        if lines and lines[0].startswith(b"GET "):
            key = hashlib.sha256(repr((self.host, self.port, lines)).encode()).hexdigest()
            # A script that asks again may be waiting for a change.
            stored = None if key in asked else _stored(stores, key)
            asked.add(key)
            if stored:
                Answering(stored).replace_socket_of(self)
            else:
                self._samestep_key = first or key
        return end_headers(self, *args, **kwargs)

    @replaces(connection, "getresponse")
    def getresponse(self: Any) -> Any:
        response, key = get_response(self), getattr(self, "_samestep_key", None)
        if key and response.status in _REDIRECTS:
            chain.key = key
        elif key and response.status == 200:
            _watch_body(response, folder, {"key": key, "port": self.port}, received)
        return response


def _stored(stores: list[str], key: str) -> io.BufferedReader | None:
    """The whole response, as it would come from a socket."""
    for name in (os.path.join(store, key) for store in stores):
        if os.path.exists(f"{name}.json") and os.path.exists(f"{name}.body"):
            with io.FileIO(f"{name}.json") as file:
                headers = {**json.load(file), "Content-Length": os.path.getsize(f"{name}.body")}
            lines = ["HTTP/1.1 200 OK", "Connection: close", *(f"{k}: {v}" for k, v in headers.items())]
            return io.BufferedReader(_Response("\r\n".join([*lines, "", ""]), f"{name}.body"))
    return None


class _Response(io.FileIO):
    def __init__(self, head: str, body: str) -> None:
        super().__init__(body)
        self._head = io.BytesIO(head.encode("latin-1"))

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or super().readinto(buffer) or 0

    def readall(self) -> bytes:
        return self._head.read() + super().readall()


def _watch_body(response: Any, folder: str, request: dict[str, Any], received: list[dict[str, Any]]) -> None:
    """Notes the body's digest once it has been read to its end."""
    digest, size, expected = hashlib.sha256(), 0, response.length
    read, is_noted = response.read, False

    def watched(*args: Any, **kwargs: Any) -> bytes:
        nonlocal size, is_noted
        part: bytes = read(*args, **kwargs)
        digest.update(part)
        size += len(part)
        if size and not is_noted and response.isclosed() and expected in (None, size):
            headers = {name: response.headers[name] for name in _KEPT_HEADERS if name in response.headers}
            note = {**request, "size": size, "sha256": digest.hexdigest(), "headers": headers}
            is_noted = True
            received.append(note)
            del received[:-_REMEMBERED]
            _write_note(folder, note)
        return part

    response.read = watched


def _before_removing(
    folder: str, received: list[dict[str, Any]], path: Any, dir_fd: int | None = None
) -> None:
    """A script often deletes an archive once it has unpacked it."""
    with contextlib.suppress(OSError):
        for note in received if dir_fd is None else ():
            if os.path.getsize(path) == note["size"]:
                set_aside(folder, note, os.fsdecode(path))


def set_aside(folder: str, note: dict[str, Any], path: str) -> None:
    """Copies the file that may hold a download into the probe's folder, whatever becomes of it later."""
    shutil.copyfile(path, copy := os.path.join(folder, f"{note['key']}.body"))
    _write_note(folder, note | {"path": os.path.realpath(path), "copy": copy})


def _write_note(folder: str, note: dict[str, Any]) -> None:
    with io.FileIO(output_path(folder, DOWNLOADS), "a") as file:
        file.write(json.dumps(note).encode() + b"\n")
