"""The dashboard's access control and security headers."""

from __future__ import annotations

import hashlib
import hmac
import re
from base64 import b64decode
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edgehaul.common.addresses import HostPort
from edgehaul_core.errors import UsageError
from edgehaul_core.http_common import is_loopback

MIN_TOKEN_LENGTH = 16
_TOKEN_HINT = "Set EDGEHAUL_DASHBOARD_TOKEN, for example to the output of `openssl rand -hex 16`."
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Access:
    """`host` is the address to listen on. Any address but loopback needs a token; a token that is set always applies.

    The token is sent only in the Authorization header, never in a URL or a cookie: URLs end up in logs, and a cookie is
    sent to every port of its host.
    """

    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise UsageError(f"--host {self.host!r} is open to other machines, so it needs a token", hint=_TOKEN_HINT)
        if self.token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", self.token):
            raise UsageError(f"a token is at least {MIN_TOKEN_LENGTH} ASCII characters, and no space", hint=_TOKEN_HINT)

    def refusal(self, headers: Headers) -> Response | None:
        # Prevent DNS rebinding, by which a web page points its own name at loopback and reads the responses.
        if is_loopback(self.host) and not _names_loopback(headers.get("host", "")):
            return PlainTextResponse("This dashboard answers only to localhost and loopback addresses.\n", 403)
        if self.token is not None and not _same(_offered(headers.get("authorization", "")), self.token.encode()):
            return PlainTextResponse(
                "Give the token as the password, with any user name, or as `Authorization: Bearer TOKEN`.\n",
                401,
                {"WWW-Authenticate": 'Basic realm="Edgehaul: the password is the token"'},
            )
        return None


class Guard:
    """Middleware that checks every request against `access`, and sets the security headers on every response."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policies(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._access.refusal(Headers(scope=scope)) or self._app
        await answer(scope, receive, send_with_policies)


def _names_loopback(host: str) -> bool:
    try:
        address = HostPort.parse(host)
    except UsageError:
        return False
    return is_loopback(address.host) and address.user is None


def _offered(authorization: str) -> bytes:
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode()
    try:
        return b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _same(offered: bytes, token: bytes) -> bool:
    """Compare in constant time. Comparing digests also hides the token's length."""
    return hmac.compare_digest(hashlib.sha256(offered).digest(), hashlib.sha256(token).digest())
