"""What a client needs for the direct port, as one PEM file: its key, its certificate, and the authority's."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from edgehaul.client.pki import certificates
from edgehaul.state.home import Home
from edgehaul_core.errors import ConfigError, EdgehaulError
from edgehaul_core.files import write_private
from edgehaul_core.pki.keys import expiry_unix_s

_BLOCK = re.compile(r"-----BEGIN [A-Z ]+-----\n.*?\n-----END [A-Z ]+-----", re.DOTALL)
_MAX_FILE_CHARACTERS = 64 * 1024


@dataclass(frozen=True)
class Credentials:
    key: str = field(repr=False)
    certificate: str
    authority: str

    @property
    def holder(self) -> str:
        return certificates.holder_of(certificates.parse(self.certificate))

    @property
    def pem(self) -> str:
        return self.key + self.certificate + self.authority

    @classmethod
    def read(cls, path: Path) -> Credentials:
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = "\n".join(line.strip() for line in file.read(_MAX_FILE_CHARACTERS).splitlines())
            key, certificate, authority = (f"{block}\n" for block in _BLOCK.findall(text))
            expiry_unix_s(certificate, key.encode())
            certificates.parse(authority)
        except OSError as error:
            raise ConfigError(f"the credentials {path} cannot be read: {error.strerror}") from error
        except (ValueError, TypeError, EdgehaulError) as error:
            raise ConfigError(f"{path} is not a complete file from `deploy access grant`") from error
        return cls(key, certificate, authority)


def import_credentials(home: Home, path: Path) -> Credentials:
    """Store credentials that a teammate granted, replacing any earlier ones from the same authority."""
    credentials = Credentials.read(path)
    name = hashlib.sha256(credentials.authority.encode()).hexdigest()[:16]
    write_private(home.folder("credentials") / f"{name}.pem", credentials.pem)
    return credentials


def granted_to_us(home: Home) -> list[Credentials]:
    files = [home.credentials] if home.credentials else sorted(home.root.glob("credentials/[!.]*.pem"))
    return list(map(Credentials.read, files))
