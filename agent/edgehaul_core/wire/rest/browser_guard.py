"""Keeps web pages from calling a port that the user's browser can reach, but the page's author cannot."""

from __future__ import annotations

import ipaddress
import socket
from functools import lru_cache
from http import HTTPStatus
from urllib.parse import urlsplit

from edgehaul_core.http_server.messages import HttpError, Request


def refuse_web_pages(request: Request) -> None:
    """A browser marks every request of a page, except a GET to the page's own origin.

    A page can make that origin resolve to loopback (DNS rebinding), and its name then shows in `Host`.
    """
    headers = request.headers
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        raise HttpError(HTTPStatus.FORBIDDEN, "this port refuses requests from web pages. Call it from your server.")
    if request.peer.is_on_loopback and not _is_out_of_a_pages_reach(headers.get("host", "localhost")):
        message = f"on loopback, Host must be localhost or an IP address, and it is {headers['host']!r:.100}"
        raise HttpError(HTTPStatus.FORBIDDEN, message)


@lru_cache(maxsize=16)
def _is_out_of_a_pages_reach(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        if name not in ("localhost", "host.docker.internal", socket.gethostname().lower()):
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return "@" not in host
