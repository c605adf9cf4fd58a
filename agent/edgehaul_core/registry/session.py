"""The HTTP client with a registry's rules: which redirects to follow, and where credentials may go."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Optional
from urllib.parse import urljoin, urlsplit

import requests

from edgehaul_core.errors import AccessDeniedError, UnreachableError, UnsupportedModelError
from edgehaul_core.http_client import HttpClient, host_of, is_tls_failure, pieces_of
from edgehaul_core.registry.address import Login, OciReference
from edgehaul_core.registry.reasons import reason_of

CONNECT_TIMEOUT_S = 10.0
READ_TIMEOUT_S = 60.0
_WHOLE_READ_TIMEOUT_S = 600.0
_MAX_ANSWER_BYTES = 2**20
_MAX_ERROR_BYTES = 2**16
_MAX_REDIRECTS = 5


def origin_of(url: str) -> tuple[str, Optional[str], int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def read_bounded(pieces: Iterator[bytes], limit_bytes: int, what: str) -> bytes:
    data, deadline = bytearray(), time.monotonic() + _WHOLE_READ_TIMEOUT_S
    for piece in pieces:
        data += piece
        if len(data) > limit_bytes:
            raise UnsupportedModelError(f"{what} is larger than {limit_bytes} bytes")
        if time.monotonic() > deadline:
            raise UnreachableError(f"{what} did not arrive within {_WHOLE_READ_TIMEOUT_S:g} s")
    return bytes(data)


class BusyRegistryError(UnreachableError):
    """The server responded, with a `status` that may pass."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, hint="Try it later.")
        self.status = status


def _read_error(response: requests.Response) -> None:
    """The status counts even if the explanation is too long or breaks off."""
    body = b""
    with response, suppress(UnsupportedModelError, UnreachableError):
        body = read_bounded(pieces_of(response), _MAX_ERROR_BYTES, "the error")
    response._content = body


class RegistrySession(HttpClient):
    """Outages, 5xx and 429 raise UnreachableError. The body of an error is always read, even with `stream`."""

    def __init__(self, address: OciReference, login: Login) -> None:
        super().__init__(login.authority, "--registry-ca")
        self._address, self._login = address, login

    def request(self, method: Any, url: Any, **options: Any) -> requests.Response:  # type: ignore[override]
        """An Authorization header goes only to the scheme, host and port of `url`."""
        headers, streamed = dict(options.get("headers") or {}), options.get("stream")
        params, body = options.get("params"), options.get("data")
        for _ in range(_MAX_REDIRECTS + 1):
            response = self._once(method, url, headers, params, body, options.get("patience_s") or READ_TIMEOUT_S)
            if not response.is_redirect:
                break
            response.close()
            following, params = self.resolve(url, response.headers["Location"]), None
            if origin_of(following) != origin_of(url):
                headers.pop("Authorization", None)
            url = following
        else:
            raise UnreachableError(f"{self._address.host} redirects more than {_MAX_REDIRECTS} times")
        if response.status_code >= 400:
            _read_error(response)
            # 501 says that a request is not implemented, which waiting does not change.
            if response.status_code in (408, 429, 500) or response.status_code > 501:
                message = f"{host_of(url)} answers with status {response.status_code}{reason_of(response)}"
                raise BusyRegistryError(message, response.status_code)
        elif not streamed:
            with response:
                response._content = read_bounded(pieces_of(response), _MAX_ANSWER_BYTES, f"{host_of(url)}'s answer")
        return response

    def resolve(self, base: str, location: str) -> str:
        """Where a redirect, an upload or a challenge points, if this client may go there."""
        try:
            url = urljoin(base, location)
            scheme, _, _ = origin_of(url)
        except ValueError as error:
            raise UnreachableError(f"{host_of(base)} points to a malformed address") from error
        local = self._address.is_loopback and OciReference(host_of(url), "", "").is_loopback
        if scheme != "https" and not (scheme == "http" and (local or self._login.plain_http)):
            raise AccessDeniedError(
                f"{host_of(base)} points to {host_of(url)!r:.100} without TLS", hint="Correct the registry's settings."
            )
        return url

    def _once(self, method: str, url: str, headers: Any, params: Any, body: Any, wait_s: float) -> requests.Response:
        # The first time-out also bounds each write of a body.
        timeouts_s = (READ_TIMEOUT_S if body else CONNECT_TIMEOUT_S, wait_s)
        try:
            return self.open(method, url, timeouts_s, headers=headers, params=params, data=body)
        except UnreachableError as error:
            if "CERTIFICATE_VERIFY_FAILED" in error.message:
                hint = "Name its authority with --registry-ca."
                raise AccessDeniedError(f"{host_of(url)} is not trusted ({error.message})", hint=hint) from error
            hint = "If it speaks no TLS and you trust the network, give --plain-http." if is_tls_failure(error) else ""
            raise UnreachableError(f"{host_of(url)} does not answer ({error.message})", hint=hint) from error
