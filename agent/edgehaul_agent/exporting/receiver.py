"""Posting to a remote-write receiver. A redirect is an answer like any other, and is never followed."""

from __future__ import annotations

import http.client
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Optional

from edgehaul_agent.exporting.connections import cut
from edgehaul_core import __version__
from edgehaul_core.errors import ConfigError, UnreachableError
from edgehaul_core.reports import Metrics
from edgehaul_core.series.settings import receiver_of

TIMEOUT_S = 15.0
_MAX_ANSWER_BYTES = 4096
_HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "User-Agent": f"edgehaul/{__version__}",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}


@dataclass(frozen=True)
class Answer:
    """`unix_s` is the receiver's time, rounded down, if it gave it."""

    status: int
    text: str
    unix_s: Optional[float]


class Receiver:
    """Keeps its connection, as a TLS handshake is larger than a write. A URL may hold a secret: name only `host`."""

    def __init__(self, metrics: Metrics) -> None:
        parts = receiver_of(metrics.url or "")
        self.host = parts.hostname or ""
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._secret = (metrics.authorization or "").partition(" ")[2]
        self._headers = {**_HEADERS, **({"Authorization": metrics.authorization} if metrics.authorization else {})}
        self._connection = (
            http.client.HTTPSConnection(self.host, parts.port or 443, timeout=TIMEOUT_S, context=_tls(metrics))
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
        deadline = threading.Timer(TIMEOUT_S, cut, (self._connection.sock,))
        deadline.daemon = True
        deadline.start()
        try:
            self._connection.request("POST", self._target, body, self._headers)
            with self._connection.getresponse() as response:
                text = response.read(_MAX_ANSWER_BYTES).decode(errors="replace")
                if response.read(1):
                    self.close()
                return Answer(response.status, self._presentable(text), _unix_s(response.getheader("Date")))
        finally:
            deadline.cancel()

    def _presentable(self, text: str) -> str:
        text = text.replace(self._secret, "...") if self._secret else text
        return "".join(filter(str.isprintable, " ".join(text.split())))[:200]


def _tls(metrics: Metrics) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        if metrics.authority:
            context.load_verify_locations(cadata=metrics.authority)
    except (ssl.SSLError, TypeError, ValueError) as error:
        raise ConfigError("the authority for metrics is not a certificate in PEM") from error
    return context


def _unix_s(date: Optional[str]) -> Optional[float]:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date or ""):
            return mktime_tz(parsed)
    return None
