"""HTTP as a registry's client needs it: with deadlines and bounds, and with credentials that stay where they belong."""

from __future__ import annotations

import ssl
import time
from collections.abc import Iterator
from http.cookiejar import DefaultCookiePolicy
from typing import Any, Optional
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError

from edgehaul_core import __version__
from edgehaul_core.errors import AccessDeniedError, UnreachableError, UnsupportedModelError
from edgehaul_core.http_common import trusting
from edgehaul_core.registry.address import Login, OciReference

CONNECT_TIMEOUT_S = 10.0
READ_TIMEOUT_S = 60.0
_WHOLE_READ_TIMEOUT_S = 600.0
_PIECE_BYTES = 64 * 1024
_MAX_ANSWER_BYTES = 2**20
_MAX_REDIRECTS = 5


def origin_of(url: str) -> tuple[str, Optional[str], int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def host_of(url: str) -> str:
    """All of a URL that may be shown: the rest can hold a signed grant."""
    return urlsplit(url).netloc.rpartition("@")[2]


def pieces_of(response: requests.Response) -> Iterator[bytes]:
    response.raw.enforce_content_length = True  # Before urllib3 2, a short body passes for a whole one.
    try:
        yield from response.iter_content(_PIECE_BYTES)
    except (OSError, HTTPError) as error:
        raise UnreachableError(f"the download from {host_of(response.url)} broke off ({_cause(error)})") from error


def read_bounded(pieces: Iterator[bytes], limit_bytes: int, what: str) -> bytes:
    data, deadline = bytearray(), time.monotonic() + _WHOLE_READ_TIMEOUT_S
    for piece in pieces:
        data += piece
        if len(data) > limit_bytes:
            raise UnsupportedModelError(f"{what} is larger than {limit_bytes} bytes")
        if time.monotonic() > deadline:
            raise UnreachableError(f"{what} did not arrive within {_WHOLE_READ_TIMEOUT_S:g} s")
    return bytes(data)


class RegistrySession(requests.Session):
    """oras fetches its tokens through this too. Outages, 5xx and 429 raise UnreachableError."""

    def __init__(self, address: OciReference, login: Login) -> None:
        super().__init__()
        self._address, self._login = address, login
        # With no `auth`, requests would put what ~/.netrc holds in place of our header.
        self.auth = lambda request: request
        # Harbor takes a client that returns cookies for a browser, and then wants a CSRF token.
        self.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        self.headers.update({"User-Agent": f"edgehaul/{__version__}", "Accept-Encoding": "identity"})
        self.mount("https://", _Trusting(login.authority))

    def get_redirect_target(self, resp: requests.Response) -> None:
        """`request` follows redirects itself: requests reads their bodies unbounded, and consults ~/.netrc again."""

    def request(self, method: Any, url: Any, **options: Any) -> requests.Response:  # type: ignore[override]
        """An Authorization header goes only to the scheme, host and port of `url`."""
        headers, streamed = dict(options.get("headers") or {}), options.get("stream")
        params, body = options.get("params"), options.get("data")
        for _ in range(_MAX_REDIRECTS + 1):
            response = self._once(method, url, headers, params, body, options.get("patience_s", READ_TIMEOUT_S))
            if not response.is_redirect:
                break
            response.close()
            following, params = self.resolve(url, response.headers["Location"]), None
            if origin_of(following) != origin_of(url):
                headers.pop("Authorization", None)
            url = following
        else:
            raise UnreachableError(f"{self._address.host} redirects more than {_MAX_REDIRECTS} times")
        if response.status_code >= 500 or response.status_code in (408, 429):
            response.close()
            raise UnreachableError(f"{host_of(url)} answers with status {response.status_code}", hint="Try it later.")
        if not streamed:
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
        # A proxy's loopback is not ours.
        direct = {"no_proxy": urlsplit(url).hostname or ""} if OciReference(host_of(url), "", "").is_loopback else None
        # The first time-out also bounds each write of a body.
        timeout = (READ_TIMEOUT_S if body else CONNECT_TIMEOUT_S, wait_s)
        try:
            return super().request(
                method, url, params, body, headers, timeout=timeout, allow_redirects=False, proxies=direct, stream=True
            )
        except (OSError, HTTPError, ValueError) as error:
            cause = _cause(error)
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                hint = "Name its authority with --registry-ca."
                raise AccessDeniedError(f"{host_of(url)} is not trusted ({cause})", hint=hint) from error
            no_tls = isinstance(error, requests.exceptions.SSLError)
            hint = "If it speaks no TLS and you trust the network, give --plain-http." * no_tls
            raise UnreachableError(f"{host_of(url)} does not answer ({cause})", hint=hint) from error


class _Trusting(HTTPAdapter):
    """Trusts the system's authorities and one more. They are loaded on first use, as that costs time and memory."""

    def __init__(self, authority: Optional[str]) -> None:
        super().__init__()
        self._authority = authority
        self._context: Optional[ssl.SSLContext] = None

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        self._context = self._context or trusting(self._authority, "--registry-ca")
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**pool, "ssl_context": self._context}


def _cause(error: BaseException) -> str:
    """The innermost error; those around it repeat the whole URL."""
    while inner := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = inner
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__)[:200]
