"""The HTTP client for registries, remote write, webhooks and Prometheus.

An agent can serve without `requests`, so it imports this module only when a feature needs it.
"""

from __future__ import annotations

import socket
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from http.cookiejar import DefaultCookiePolicy
from typing import TYPE_CHECKING, Any, Optional
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError, IncompleteRead

from edgehaul_core import __version__
from edgehaul_core.errors import UnreachableError
from edgehaul_core.http_common import is_loopback, tls_context

if TYPE_CHECKING:
    import ssl

REQUESTS_IS_TOO_OLD = not hasattr(HTTPAdapter, "build_connection_pool_key_attributes")
"""An older requests, such as a device's own, ignores `authority` and cannot shut down a connection at a deadline."""
_PIECE_BYTES = 64 * 1024


class HttpClient(requests.Session):
    """A session for one thread at a time. It follows no redirects, keeps no cookies and ignores ~/.netrc.

    It trusts the system's certificate authorities, those of `requests`, and `authority`, a PEM certificate from the
    flag or key `given_as`. With `use_environment` it honours REQUESTS_CA_BUNDLE and, except for loopback, the proxy
    variables. A failed request raises UnreachableError, whose message is the cause and never quotes the URL.
    """

    def __init__(self, authority: Optional[str] = None, given_as: str = "", *, use_environment: bool = True) -> None:
        super().__init__()
        self._authority, self._given_as = authority, given_as
        self._tls: Optional[ssl.SSLContext] = None
        self.trust_env = use_environment
        # With no `auth`, requests would replace the Authorization header with a login from ~/.netrc.
        self.auth = lambda request: request
        # Harbor takes a client that returns cookies for a browser, and then wants a CSRF token.
        self.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        self.headers.update({"User-Agent": f"edgehaul/{__version__}", "Accept-Encoding": "identity"})
        self._mount_new_adapter()

    def load_authorities(self) -> ssl.SSLContext:
        """Raises ConfigError for a bad `authority`. Loading costs time and memory, so it waits for the first use."""
        self._tls = self._tls or tls_context(self._authority, self._given_as)
        return self._tls

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Hide redirects from requests, which reads their bodies without a limit and consults ~/.netrc again."""

    def open(self, method: str, url: str, timeouts_s: tuple[float, float], **options: Any) -> requests.Response:
        """Return the response with its body unread. `timeouts_s` limit connecting or each write, and each read."""
        host = urlsplit(url).hostname or ""
        # A proxy would connect to its own loopback.
        proxies = {"no_proxy": host} if is_loopback(host) else None
        try:
            return super().request(
                method, url, timeout=timeouts_s, allow_redirects=False, proxies=proxies, stream=True, **options
            )
        except (OSError, HTTPError, ValueError) as error:
            raise UnreachableError(_cause_of(error)) from error

    def fetch(
        self, method: str, url: str, *, timeout_s: float, max_bytes: int, connect_s: float = 0.0, **options: Any
    ) -> requests.Response:
        """Return the response with the first `max_bytes` of its body as `content`, all within `timeout_s`.

        A socket's time-out restarts with every byte and does not cover the DNS look-up, so the request runs in a
        thread, and its connection is shut down at the deadline. `connect_s` sets a shorter limit for connecting.
        """
        outcome: Future[requests.Response] = Future()

        def exchange() -> None:
            try:
                with self.open(method, url, (connect_s or timeout_s, timeout_s), **options) as response:
                    response._content = _read_up_to(response, max_bytes)
                outcome.set_result(response)
            except Exception as error:  # noqa: BLE001  It is raised again in the caller's thread.
                outcome.set_exception(error)

        threading.Thread(target=exchange, name="http", daemon=True).start()
        if not wait([outcome], timeout_s).done:
            self._adapter.abort()
            self._mount_new_adapter()
            raise UnreachableError("timed out")
        return outcome.result()

    def _mount_new_adapter(self) -> None:
        self._adapter = _Adapter(self)
        self.mount("http://", self._adapter)
        self.mount("https://", self._adapter)


class _Adapter(HTTPAdapter):
    """Uses the client's certificate authorities, and keeps the latest socket so that `abort` can shut it down."""

    def __init__(self, client: HttpClient) -> None:
        super().__init__()
        self.socket: Optional[socket.socket] = None
        self._client = weakref.proxy(client)  # A cycle would keep the loaded authorities in memory.
        self._aborted = False

    def abort(self) -> None:
        """End the request on which another thread waits, or refuse it if it has not connected yet."""
        self._aborted = True
        # Behind an HTTPS proxy, urllib3 wraps the socket in an object that keeps it as `socket`.
        if connection := getattr(self.socket, "socket", self.socket):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.close()

    def close(self) -> None:
        super().close()
        self.socket = None

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if host["scheme"] == "https":
            pool["ssl_context"] = self._client.load_authorities()
        return host, pool

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        if pool.ConnectionCls is type(pool).ConnectionCls:
            adapter = self

            class Connection(pool.ConnectionCls):  # type: ignore[misc]
                def connect(self) -> None:
                    super().connect()
                    adapter.socket = self.sock
                    if adapter._aborted:
                        raise TimeoutError

            pool.ConnectionCls = Connection
        return pool


def pieces_of(response: requests.Response) -> Iterator[bytes]:
    """Stream the body. Raises UnreachableError if it breaks off."""
    response.raw.enforce_content_length = True  # Before urllib3 2, a short body passes for a whole one.
    try:
        yield from response.iter_content(_PIECE_BYTES)
    except (OSError, HTTPError) as error:
        raise UnreachableError(f"the download from {host_of(response.url)} broke off ({_cause_of(error)})") from error


def host_of(url: str) -> str:
    """Return the host and port. The rest of a URL may hold a secret, and must not be shown."""
    return urlsplit(url).netloc.rpartition("@")[2]


def is_tls_failure(error: UnreachableError) -> bool:
    return isinstance(error.__cause__, requests.exceptions.SSLError)


def _read_up_to(response: requests.Response, max_bytes: int) -> bytes:
    body, pieces = bytearray(), pieces_of(response)
    while len(body) < max_bytes and (piece := next(pieces, None)):
        body += piece
    return bytes(memoryview(body)[:max_bytes])


def _cause_of(error: BaseException) -> str:
    """Describe the innermost error. The library's own messages quote whole URLs, including a proxy's."""
    while inner := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = inner
    if isinstance(error, (OSError, IncompleteRead)) and not isinstance(error, requests.RequestException):
        return (getattr(error, "strerror", None) or str(error) or type(error).__name__)[:200]
    return type(error).__name__
