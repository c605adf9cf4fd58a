"""Posting to a remote-write receiver. A redirect is an answer like any other, and is never followed."""

from __future__ import annotations

import http.client
import re
from dataclasses import dataclass
from typing import Optional
from urllib.parse import unquote, unquote_plus

from edgehaul_core import __version__
from edgehaul_core.deadlines import cut_after
from edgehaul_core.errors import UnreachableError
from edgehaul_core.http_common import date_unix_s, trusting
from edgehaul_core.messages import Metrics
from edgehaul_core.metrics.settings import receiver_of

TIMEOUT_S = 15.0
_MAX_ANSWER_BYTES = 16_384
"""More than any secret's length, as half of one would not be recognized."""
_WRONG_TIME = re.compile("out of bounds|out of order|too old|in the future|timestamp")
_SHORTEST_SECRET = 4
_HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "User-Agent": f"edgehaul/{__version__}",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}


@dataclass(frozen=True)
class Answer:
    """`unix_s` is the answer's date, if it has one. `is_own` is false for what a portal or a proxy may have said."""

    status: int
    text: str
    unix_s: Optional[float]
    is_own: bool


class Receiver:
    """Keeps its connection, as a TLS handshake is larger than a write. A URL may hold a secret: name only `host`."""

    def __init__(self, metrics: Metrics) -> None:
        parts = receiver_of(metrics.url or "")
        self.host = parts.hostname or ""
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._secrets = _secrets_in(self._target, metrics.authorization or "")
        self._headers = {**_HEADERS, **({"Authorization": metrics.authorization} if metrics.authorization else {})}
        self._connection = (
            http.client.HTTPSConnection(
                self.host,
                parts.port or 443,
                timeout=TIMEOUT_S,
                context=trusting(metrics.authority or None, "metrics_ca"),
            )
            if parts.scheme == "https"
            else http.client.HTTPConnection(self.host, parts.port or 80, timeout=TIMEOUT_S)
        )

    def post(self, body: bytes) -> Answer:
        """Raises UnreachableError if no answer comes."""
        was_kept = self._connection.sock is not None
        try:
            return self._post(body)
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.close()
            if was_kept:  # The receiver, or a router between, may have dropped it while it was idle.
                return self.post(body)
            cause = getattr(error, "strerror", None) or f"no proper answer within {TIMEOUT_S:g} s"
            raise UnreachableError(cause) from error

    def close(self) -> None:
        self._connection.close()

    def _post(self, body: bytes) -> Answer:
        if self._connection.sock is None:
            self._connection.connect()
        with cut_after(TIMEOUT_S, self._connection.sock):
            self._connection.request("POST", self._target, body, self._headers)
            with self._connection.getresponse() as response:
                status, text = response.status, response.read(_MAX_ANSWER_BYTES).decode(errors="replace")
                if response.read(1):
                    self.close()
        return Answer(status, self._presentable(text), date_unix_s(response.getheader("Date")), _is_own(status, text))

    def _presentable(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "...")
        return "".join(filter(str.isprintable, " ".join(text.split())))[:200]


def _is_own(status: int, text: str) -> bool:
    """A receiver takes a write, or refuses its time; it never answers with a page."""
    return not text.lstrip().startswith("<") and (
        status // 100 == 2 or bool(status == 400 and _WRONG_TIME.search(text))
    )


def _secrets_in(target: str, authorization: str) -> list[str]:
    """Longest first. An error may quote the path and query whole or in pieces, and decoded or not."""
    pieces = {target, *re.split("[/?&=;]", target)} - {"write"}
    forms = {form for piece in pieces for form in (piece, unquote(piece), unquote_plus(piece))}
    secrets = {authorization.partition(" ")[2], *(form for form in forms if len(form) >= _SHORTEST_SECRET)}
    return sorted(filter(None, secrets), key=len, reverse=True)
