"""A client for Prometheus's HTTP API. Every response has a deadline and a size limit."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

from edgehaul_core.errors import AccessDeniedError, EdgehaulError, UnreachableError, UsageError
from edgehaul_core.http_client import HttpClient, is_tls_failure
from edgehaul_core.http_common import split_url

T = TypeVar("T")
Labels = Mapping[str, str]

TIMEOUT_S = 30.0
MAX_ANSWER_BYTES = 64 * 10**6
_CONNECT_S = 5.0
_URL_HINT = "Give the address of Prometheus's web interface, as http(s)://[USER:PASSWORD@]HOST[:PORT][/PREFIX]."
_LOGIN_HINT = "Put USER:PASSWORD@ in the URL, set EDGEHAUL_PROMETHEUS_TOKEN, or pass --prometheus-token-file."


@dataclass(frozen=True)
class SeriesPoint:
    """One series of an instant query. `unix_s` is when the query was evaluated, by Prometheus's clock."""

    labels: Labels
    unix_s: float
    value: float


class Api:
    """A thread-safe client. `name` identifies the server in messages, and holds no secret.

    An outage raises UnreachableError, and a refused login AccessDeniedError.
    """

    def __init__(self, url: str, token: str | None = None, *, timeout_s: float = TIMEOUT_S) -> None:
        parts = split_url(url)
        # An unescaped / ? or # in a password ends the login early, and messages would then show the rest of it.
        if not (parts and url.isprintable()) or parts.query or parts.fragment or "@" in parts.path:
            raise UsageError("the URL of Prometheus cannot be used", hint=f"{_URL_HINT} Percent-encode the password.")
        login, _, host = parts.netloc.rpartition("@")
        if login and token is not None:
            raise UsageError("Prometheus is given both a password and a token", hint="Leave one out.")
        if token is not None and not re.fullmatch("[!-~]+", token):
            raise UsageError("the token for Prometheus cannot be used", hint="Give one line of ASCII, with no space.")
        self._authorization = token and f"Bearer {token}"
        if login:
            pair = unquote_to_bytes(login if ":" in login else f"{login}:")
            self._authorization = f"Basic {b64encode(pair).decode()}"
        self._url, self._timeout_s = f"{parts.scheme}://{host}{parts.path.rstrip('/')}", timeout_s
        self.name = f"Prometheus at {self._url}"

    def label_values(self, label: str, selectors: Sequence[str], since_unix_s: float) -> list[str]:
        """Return a label's values. This reads only the index, so it is cheap, but may include older series."""
        form = {"match[]": selectors, "start": since_unix_s}
        return self._ask("GET", f"label/{label}/values", form, lambda data: list(map(str, data or ())))

    def query(self, expression: str) -> list[SeriesPoint]:
        def parse(data: Any) -> list[SeriesPoint]:
            return [SeriesPoint(dict(one["metric"]), *map(float, one["value"])) for one in data["result"]]

        return self._ask("POST", "query", {"query": expression, "timeout": self._timeout_s}, parse)

    def query_range(self, expression: str, times: range) -> list[tuple[Labels, dict[int, float]]]:
        """Return each series' labels, and its values keyed by time. Times without a value are left out."""

        def parse(data: Any) -> list[tuple[Labels, dict[int, float]]]:
            return [(dict(one["metric"]), {round(t): float(v) for t, v in one["values"]}) for one in data["result"]]

        span = {"start": times[0], "end": times[-1], "step": times.step}
        return self._ask("POST", "query_range", {"query": expression, "timeout": self._timeout_s, **span}, parse)

    def _ask(self, method: str, path: str, form: Mapping[str, Any], parse: Callable[[Any], T]) -> T:
        status, body = self._exchange(method, path, form)
        if status in (401, 403):
            raise AccessDeniedError(f"{self.name} refuses access ({status})", hint=_LOGIN_HINT)
        try:
            document = json.loads(body)
            if status == 200:
                return parse(document["data"])
            reason = f": {document['error']!s:.300}"
        except (ValueError, LookupError, TypeError, RecursionError):
            reason = ", and redirects are not followed" if 300 <= status < 400 else ", but not as its API does"
        if status >= 500 or status == 429:
            raise UnreachableError(f"{self.name} cannot answer now ({status})", hint="Its log says why.")
        hint = "--group asks for fewer devices." if status == 422 else _URL_HINT
        raise EdgehaulError(f"{self.name} answered {status}{reason}", hint=hint)

    def _exchange(self, method: str, path: str, form: Mapping[str, Any]) -> tuple[int, bytes]:
        try:
            with HttpClient() as client:
                response = client.fetch(
                    method,
                    f"{self._url}/api/v1/{path}",
                    params=form if method == "GET" else None,
                    data=None if method == "GET" else form,
                    headers={"Accept-Encoding": "gzip", "Authorization": self._authorization},
                    connect_s=_CONNECT_S,
                    timeout_s=self._timeout_s,
                    max_bytes=MAX_ANSWER_BYTES + 1,
                )
        except UnreachableError as error:
            hint = "Check the URL, and that Prometheus runs."
            if is_tls_failure(error):
                hint = "REQUESTS_CA_BUNDLE names the file of a private authority."
            raise UnreachableError(f"{self.name} does not answer: {error.message}", hint=hint) from error
        if len(response.content) > MAX_ANSWER_BYTES:
            message = f"{self.name} answers with more than {MAX_ANSWER_BYTES // 10**6} MB"
            raise EdgehaulError(message, hint="--group asks for fewer devices.")
        return response.status_code, response.content
