"""Helpers for URLs, dates and TLS that need only the standard library. The client itself is in `http_client`."""

from __future__ import annotations

import ipaddress
import math
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Optional
from urllib.parse import SplitResult, urlsplit

from edgehaul_core.errors import ConfigError, UsageError

if TYPE_CHECKING:
    import ssl


def is_loopback(host: str) -> bool:
    """`host` has no port and no brackets."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def split_url(url: str) -> Optional[SplitResult]:
    """Return None unless `url` is an http(s) URL with a host, and with a valid port or none."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    return None


def require_post_url(url: str, what: str, max_length: float = math.inf) -> SplitResult:
    """Validate the URL of a webhook or a metrics receiver. The error names it as `what`, and does not quote it."""
    parts = split_url(url)
    if not (parts and parts.username is None and re.fullmatch("[!-~]+", url) and len(url) <= max_length):
        hint = "Give http(s)://HOST[:PORT]/PATH in ASCII, with no space, user name or password."
        raise UsageError(f"{what} cannot be used", hint=hint)
    return parts


def date_unix_s(header: Optional[str]) -> Optional[float]:
    """Parse the value of a Date header. Return None if it is missing or invalid."""
    from email.utils import mktime_tz, parsedate_tz  # Commands that only parse an address need not load it.

    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(header or ""):
            return mktime_tz(parsed)
    return None


def tls_context(authority: Optional[str], given_as: str) -> ssl.SSLContext:
    """Trust the system's certificate authorities and `authority`. `given_as` is the flag or key that named it."""
    import ssl

    context = ssl.create_default_context()
    try:
        if authority is not None:
            context.load_verify_locations(cadata=authority)
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise ConfigError(f"the authority of {given_as} is no certificate", hint="Give a PEM file.") from error
    return context
