"""Keeps HTTP requests that send data from leaving the process. Downloads go through."""

from __future__ import annotations

import io
from typing import Any

from .patching import after_import, replaces

_SENDING = ("POST", "PUT", "PATCH", "DELETE")
_REQUEST_STARTS = tuple(f"{method} {target}".encode() for method in _SENDING for target in ("/", "http"))
_ANSWER = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}"
)


def intercept() -> None:
    after_import("http.client", lambda client: _answer_in_place(client.HTTPConnection))
    after_import("socket", lambda socket: _refuse(socket.socket))
    after_import("ssl", lambda ssl: _refuse(ssl.SSLSocket))


class Answering:
    """A socket that takes any request, and gives that response."""

    def __init__(self, response: Any) -> None:
        self._response = response

    def replace_socket_of(self, connection: Any) -> None:
        if connection.sock:
            connection.sock.close()
        connection.sock = self

    def makefile(self, *_: Any) -> Any:
        return self._response

    def sendall(self, *_: Any) -> None:
        pass

    settimeout = close = sendall


def _answer_in_place(connection: Any) -> None:
    """urllib, urllib3 and requests all come through here."""
    original = connection.putrequest

    @replaces(connection, "putrequest")
    def putrequest(self: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method.upper() in _SENDING:
            Answering(io.BytesIO(_ANSWER)).replace_socket_of(self)  # So the script trains on.
        return original(self, method, *args, **kwargs)


def _refuse(socket: Any) -> None:
    """Other clients, such as httpx, see a failed connection."""

    def checked(original: Any) -> Any:
        def send(self: Any, data: Any, *args: Any) -> Any:
            if bytes(memoryview(data)[:12]).startswith(_REQUEST_STARTS):
                raise ConnectionRefusedError("samestep does not let a protected run upload")
            return original(self, data, *args)

        return send

    socket.send, socket.sendall = checked(socket.send), checked(socket.sendall)
