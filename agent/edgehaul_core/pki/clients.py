"""How a client certificate identifies its holder."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Optional

OWNER, MEMBER = "owner", "member"
_URI = re.compile(f"edgehaul://client/({OWNER}|{MEMBER})/([0-9a-f]+)")


@dataclass(frozen=True)
class Client:
    """Role and serial number are stored as a URI in the subject alternative names, which gRPC shows to the agent."""

    role: str
    serial: str

    @property
    def uri(self) -> str:
        return f"edgehaul://client/{self.role}/{self.serial}"

    @classmethod
    def among(cls, names: Iterable[str]) -> Optional[Client]:
        """Find the client in a certificate's names. Return None for another kind of certificate, such as a device's."""
        return next((cls(*found.groups()) for name in names if (found := _URI.fullmatch(name))), None)
