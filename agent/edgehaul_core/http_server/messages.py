"""Reading a request from a stream, and the form of a response."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import NamedTuple, Protocol

import numpy as np

from edgehaul_core.files import format_size
from edgehaul_core.tensor_bytes import Raw

MAX_HEAD_BYTES = 16 * 1024
JSON = "Content-Type: application/json"

_REQUEST_LINE = re.compile(r"([A-Z]+) (?:http://[^/ ]*)?([!-~]+) HTTP/(\d\.\d)\r?\n")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):([^\r\n\0]*)\r?\n", re.ASCII)
_SIZE = re.compile(r"[0-9]{1,18}")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,15})[ \t]*(?:;[^\r\n]*)?\r?\n")
_BLANK = (b"\r\n", b"\n")
_PIECE_BYTES = 2**20

RequireMemory = Callable[[int], None]
"""Raises if the machine has too little memory for a body of that many bytes."""


class Response(NamedTuple):
    """The body is the concatenation of `parts`. A header is a whole line, and never holds a client's text."""

    status: HTTPStatus
    parts: Sequence[Raw] = ()
    headers: Sequence[str] = ()


class HttpError(Exception):
    def __init__(self, status: HTTPStatus, message: str, *headers: str) -> None:
        super().__init__(message)
        self.response = Response(status, [json.dumps({"error": message}).encode()], (JSON, *headers))


class Peer(Protocol):
    """The client's side of a connection."""

    is_on_loopback: bool

    def readline(self, limit: int, /) -> bytes: ...

    def read_into(self, buffer: memoryview, /) -> int:
        """Read the next bytes of a body. Returns 0 at the end of the stream."""

    def send(self, data: Raw, /) -> None: ...

    def handling(self) -> None:
        """Say that the whole request has arrived."""

    def is_present(self) -> bool: ...


class Request:
    """Construction reads the head. The body is read only on demand, so a refused one is never held in memory.

    Both raise HttpError. Header names are in lower case.
    """

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self._left_bytes = MAX_HEAD_BYTES
        if not (line := _REQUEST_LINE.fullmatch(self._line().decode("latin-1"))):
            raise HttpError(HTTPStatus.BAD_REQUEST, "the request's first line is not METHOD PATH HTTP/1.1")
        self.method, target, self._version = line.groups()
        if self._version not in ("1.1", "1.0"):
            raise HttpError(HTTPStatus.HTTP_VERSION_NOT_SUPPORTED, "this port speaks HTTP/1.1, and not gRPC or HTTP/2")
        self.path, _, self.query = str(target).partition("?")
        self.headers = self._headers()
        self._length = self.size_in("content-length")
        self._chunked = "transfer-encoding" in self.headers
        if self._chunked and (self.headers["transfer-encoding"].lower() != "chunked" or self._length is not None):
            raise HttpError(HTTPStatus.BAD_REQUEST, "give either Content-Length or `Transfer-Encoding: chunked`")
        self._unread = self._chunked or bool(self._length)
        if not self._unread:
            peer.handling()

    @property
    def keeps_alive(self) -> bool:
        asked = self.headers.get("connection", "").lower()
        return not self._unread and ("close" not in asked if self._version == "1.1" else "keep-alive" in asked)

    def size_in(self, header: str) -> int | None:
        if (value := self.headers.get(header)) is None:
            return None
        if not _SIZE.fullmatch(value):
            raise HttpError(HTTPStatus.BAD_REQUEST, f"{header.title()} is {value!r:.40}, and not a number of bytes")
        return int(value)

    def body(self, max_bytes: int, require_memory: RequireMemory, hint: str = "Send less at once.") -> memoryview:
        """Read the body, and decompress it."""

        def admit(size_bytes: int) -> None:
            if size_bytes > max_bytes:
                message = f"the request's body passes the limit of {format_size(max_bytes)}. {hint}"
                raise HttpError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
            require_memory(size_bytes)

        encoding = self.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise HttpError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Encoding must be gzip or deflate")
        admit(self._length or 0)
        if self._version == "1.1" and self.headers.get("expect", "").lower() == "100-continue":
            self.peer.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        data = self._chunks(admit) if self._chunked else self._exactly(self._length or 0)
        self._unread = False
        self.peer.handling()
        return data if encoding == "identity" else _decompressed(data, admit)

    def _line(self) -> bytes:
        line = self.peer.readline(self._left_bytes)
        self._left_bytes -= len(line)
        if line.endswith(b"\n"):
            return line
        if self._left_bytes:
            raise _cut_short()
        message = f"the request's headers pass the limit of {format_size(MAX_HEAD_BYTES)}"
        raise HttpError(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, message)

    def _headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        while (line := self._line()) not in _BLANK:
            if not (header := _HEADER.fullmatch(line.decode("latin-1"))):
                raise HttpError(HTTPStatus.BAD_REQUEST, f"the header {line!r:.60} is not NAME: VALUE")
            name, value = header[1].lower(), header[2].strip(" \t")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        return headers

    def _exactly(self, size_bytes: int) -> memoryview:
        # Unlike a bytearray, this takes memory only as the data arrives.
        rest = whole = np.empty(size_bytes, np.uint8).data
        while rest:
            if not (count := self.peer.read_into(rest)):
                raise _cut_short()
            rest = rest[count:]
        return whole

    def _chunks(self, admit: RequireMemory) -> memoryview:
        data = bytearray()
        while True:
            self._left_bytes = MAX_HEAD_BYTES
            if not (size := _CHUNK_SIZE.fullmatch(self._line())):
                raise HttpError(HTTPStatus.BAD_REQUEST, "a chunk of the body does not start with its size")
            if not (size_bytes := int(size[1], 16)):
                self._headers()
                return memoryview(data)
            if (len(data) + size_bytes) // _PIECE_BYTES > len(data) // _PIECE_BYTES:
                admit(len(data) + size_bytes)
            data += self._exactly(size_bytes)
            if self._line() not in _BLANK:
                raise HttpError(HTTPStatus.BAD_REQUEST, "a chunk of the body is longer than its size")


def _decompressed(data: memoryview, admit: RequireMemory) -> memoryview:
    inflater, whole = zlib.decompressobj(zlib.MAX_WBITS | 32), bytearray()  # 32 accepts both headers.
    try:
        for start in range(0, len(data), _PIECE_BYTES):
            piece = inflater.decompress(data[start : start + _PIECE_BYTES], _PIECE_BYTES)
            while piece:
                whole += piece
                admit(len(whole))
                piece = inflater.decompress(inflater.unconsumed_tail, _PIECE_BYTES)
            if inflater.unused_data:
                raise zlib.error("data follows its end")
        if not inflater.eof:
            raise zlib.error("it ends early")
    except zlib.error as error:
        raise HttpError(HTTPStatus.BAD_REQUEST, f"the body cannot be decompressed: {error}") from error
    return memoryview(whole)


def _cut_short() -> HttpError:
    return HttpError(HTTPStatus.BAD_REQUEST, "the request ended before it was complete")
