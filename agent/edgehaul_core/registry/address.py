"""The address of a tag in a registry, and the credentials for accessing it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Optional

from edgehaul_core.errors import UsageError
from edgehaul_core.http_common import is_loopback

SCHEME = "oci://"
_HOST = r"(?P<host>(?P<name>[a-z0-9]+(?:[.-]+[a-z0-9]+)*|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{1,5}))?)"
_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_TAG = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,127}"
_MAX_LENGTH = 512


def is_address(text: object) -> bool:
    return isinstance(text, str) and text.strip().lower().startswith(SCHEME)


@dataclass(frozen=True)
class OciReference:
    """`host` includes any port."""

    host: str
    repository: str
    tag: str

    @classmethod
    def parse(cls, text: str) -> OciReference:
        host, _, rest = text.strip()[len(SCHEME) :].partition("/")
        repository, _, tag = rest.partition(":")
        found = re.fullmatch(_HOST, host.lower()) if is_address(text) and len(text) <= _MAX_LENGTH else None
        if not found or not 0 < int(found["port"] or 1) < 2**16:
            fault = "it does not start with oci:// and a host"
        elif not re.fullmatch(f"{_PART}(?:/{_PART})*", repository):
            fault = "a repository's name has lower-case letters and digits, with . _ - or / between them"
        elif not re.fullmatch(_TAG, tag):
            fault = "a tag has up to 128 letters, digits and . _ -" if tag else "it names no tag"
        else:
            return cls(found["host"], repository, tag)
        raise UsageError(f"{text!r:.200} is no registry address: {fault}", hint="Write oci://HOST/REPOSITORY:TAG.")

    @property
    def is_loopback(self) -> bool:
        return is_loopback(re.sub(r":[0-9]+$", "", self.host).strip("[]"))

    def __str__(self) -> str:
        return f"{SCHEME}{self.host}/{self.repository}:{self.tag}"


@dataclass(frozen=True)
class Login:
    """`authority` is a PEM certificate to trust besides the system's. Loopback may always use plain HTTP."""

    username: Optional[str] = None
    password: Optional[str] = field(default=None, repr=False)
    authority: Optional[str] = None
    plain_http: bool = False
