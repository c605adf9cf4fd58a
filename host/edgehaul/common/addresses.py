"""Network addresses as users write them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from edgehaul_core.errors import UsageError

DIRECT_PORT = 7443
# The user and host go into a ProxyCommand's shell line, so they must contain no shell or option syntax.
_ADDRESS = re.compile(
    r"(?:(?P<user>[\w.][\w.@+-]*)@)?(?:\[(?P<v6>[0-9A-Fa-f:.]+(?:%[\w.-]+)?)\]|(?P<host>\w[\w.-]*))(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class HostPort:
    host: str
    port: int | None = None
    user: str | None = None

    @classmethod
    def parse(cls, text: str) -> HostPort:
        found = _ADDRESS.fullmatch(text.strip().removeprefix("ssh://"))
        if not found or not 0 < int(found["port"] or 1) < 65536:
            raise UsageError(f"{text!r} is not an address", hint="Write [user@]host[:port], with IPv6 in brackets.")
        return cls(found["v6"] or found["host"], int(found["port"]) if found["port"] else None, found["user"])

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host
