"""POST requests for webhooks and remote write. This uses only the standard library, as a device may lack `requests`."""

from __future__ import annotations

import http.client
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Optional
from urllib.parse import SplitResult

from edgehaul_core import __version__
from edgehaul_core.deadlines import cut_after
from edgehaul_core.errors import UnreachableError

if TYPE_CHECKING:
    import ssl


class HttpPoster:
    """Posts to one http(s) URL, without a proxy and without following redirects. The connection is kept until `close`.

    The URL's path or query may hold a secret, so messages must name only `host`.
    """

    def __init__(
        self, url: SplitResult, headers: Mapping[str, str], timeout_s: float, tls: Optional[ssl.SSLContext] = None
    ) -> None:
        self.host = url.hostname or ""
        self.target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        self._headers, self._timeout_s = {"User-Agent": f"edgehaul/{__version__}", **headers}, timeout_s
        self._connection = (
            http.client.HTTPSConnection(self.host, url.port or 443, timeout=timeout_s, context=tls)
            if url.scheme == "https"
            else http.client.HTTPConnection(self.host, url.port or 80, timeout=timeout_s)
        )

    @property
    def is_connected(self) -> bool:
        return self._connection.sock is not None

    @contextmanager
    def post(self, body: bytes) -> Iterator[http.client.HTTPResponse]:
        """Yield the response. Raises UnreachableError if it does not arrive, or is not read, within the time-out."""
        try:
            if not self.is_connected:
                self._connection.connect()
            with cut_after(self._timeout_s, self._connection.sock):
                self._connection.request("POST", self.target, body, self._headers)
                with self._connection.getresponse() as response:
                    yield response
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.close()
            # The error's own message may quote the URL.
            cause = getattr(error, "strerror", None) or f"no proper answer within {self._timeout_s:g} s"
            raise UnreachableError(cause) from error

    def close(self) -> None:
        self._connection.close()
