"""Posting to a remote-write receiver. Redirects are returned like any other response, and never followed."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Optional
from urllib.parse import unquote, unquote_plus

from edgehaul_core.errors import UnreachableError
from edgehaul_core.http_common import date_unix_s, trusting
from edgehaul_core.http_poster import HttpPoster
from edgehaul_core.messages import Metrics
from edgehaul_core.metrics.settings import receiver_of

TIMEOUT_S = 15.0
_MAX_ANSWER_BYTES = 16_384
"""Longer than any secret, since a secret that is cut off would not be recognized and hidden."""
_WRONG_TIME = re.compile("out of bounds|out of order|too old|in the future|timestamp")
_SHORTEST_SECRET = 4
_HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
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
        headers = {**_HEADERS, **({"Authorization": metrics.authorization} if metrics.authorization else {})}
        tls = trusting(metrics.authority or None, "metrics_ca") if parts.scheme == "https" else None
        self._poster = HttpPoster(parts, headers, TIMEOUT_S, tls)
        self.host = self._poster.host
        self._secrets = _secrets_in(self._poster.target, metrics.authorization or "")

    def post(self, body: bytes) -> Answer:
        """Raises UnreachableError if no response comes."""
        was_connected = self._poster.is_connected
        try:
            with self._poster.post(body) as response:
                status, text = response.status, response.read(_MAX_ANSWER_BYTES).decode(errors="replace")
                if response.read(1):
                    self.close()
        except UnreachableError:
            if was_connected:  # The receiver, or a router between, may have dropped the idle connection.
                return self.post(body)
            raise
        return Answer(status, self._presentable(text), date_unix_s(response.getheader("Date")), _is_own(status, text))

    def close(self) -> None:
        self._poster.close()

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
