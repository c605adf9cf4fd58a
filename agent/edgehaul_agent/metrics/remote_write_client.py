"""Posting to a remote-write receiver. Redirects are returned like any other response, and never followed."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Optional
from urllib.parse import unquote, unquote_plus, urlsplit

from edgehaul_core.errors import UnreachableError
from edgehaul_core.http_client import REQUESTS_IS_TOO_OLD, HttpClient
from edgehaul_core.http_common import date_unix_s
from edgehaul_core.messages import Metrics

if REQUESTS_IS_TOO_OLD:
    raise ImportError("requests is too old for remote write")

TIMEOUT_S = 15.0
_MAX_ANSWER_BYTES = 16_384
"""Longer than any secret, since a secret that is cut off would not be recognized and hidden."""
_WRONG_TIME = re.compile("out of bounds|out of order|too old|in the future|timestamp")
_SHORTEST_SECRET = 4
_HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
    # None removes a default header, which saves bytes on every write.
    "Accept": None,
    "Connection": None,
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
        self._url, self._authorization = metrics.url or "", metrics.authorization or None
        parts = urlsplit(self._url)
        self.host = parts.hostname or ""
        self._client = HttpClient(metrics.authority or None, "metrics_ca", use_environment=False)
        self._is_connected = False
        if parts.scheme == "https":
            self._client.load_authorities()

    def post(self, body: bytes) -> Answer:
        """Raises UnreachableError if no response comes."""
        was_connected, self._is_connected = self._is_connected, False
        headers = {**_HEADERS, "Authorization": self._authorization}
        try:
            response = self._client.fetch(
                "POST", self._url, data=body, headers=headers, timeout_s=TIMEOUT_S, max_bytes=_MAX_ANSWER_BYTES
            )
        except UnreachableError:
            if was_connected:  # The receiver, or a router between, may have dropped the idle connection.
                return self.post(body)
            raise
        self._is_connected = True
        status, text = response.status_code, response.content.decode(errors="replace")
        # requests normalizes a URL, so the secrets are taken from the form that the receiver saw.
        shown = _presentable(text, _secrets_in(response.request.path_url, self._authorization or ""))
        return Answer(status, shown, date_unix_s(response.headers.get("Date")), _is_own(status, text))

    def close(self) -> None:
        self._client.close()


def _presentable(text: str, secrets: list[str]) -> str:
    for secret in secrets:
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
