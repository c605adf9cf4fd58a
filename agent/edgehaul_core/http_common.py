"""What the clients of a registry and of a metrics receiver both ask of HTTP."""

from __future__ import annotations

import ipaddress
from contextlib import suppress
from typing import TYPE_CHECKING, Optional

from edgehaul_core.errors import ConfigError

if TYPE_CHECKING:
    import ssl


def is_loopback(host: str) -> bool:
    """`host` has no port and no brackets."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def date_unix_s(header: Optional[str]) -> Optional[float]:
    """None unless `header` is the sound value of a Date header."""
    from email.utils import mktime_tz, parsedate_tz  # Commands that only parse an address need not load it.

    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(header or ""):
            return mktime_tz(parsed)
    return None


def trusting(authority: Optional[str], given_as: str) -> ssl.SSLContext:
    """The system's authorities, and this one. `given_as` is the flag or key that named it."""
    import ssl

    context = ssl.create_default_context()
    try:
        if authority is not None:
            context.load_verify_locations(cadata=authority)
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise ConfigError(f"the authority of {given_as} is no certificate", hint="Give a PEM file.") from error
    return context
