"""The key with which this host signs releases, and the key files that users name."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from edgehaul.common.paths import StrPath
from edgehaul.state.home import Home
from edgehaul_core.errors import ConfigError, NotFoundError
from edgehaul_core.files import sync, write_private
from edgehaul_core.pki import keys

_MAX_PEM_BYTES = 2**20


def signing_key(home: Home, path: StrPath | None = None) -> str:
    """The private key in `path`, or else this host's, which is made on first use."""
    path = _own_key(home) if path is None else path
    pem = read_pem(path)
    _checked(keys.public_key_of, pem, path, "Make one with `openssl genpkey -algorithm ed25519`.")
    return pem


def public_key(home: Home, path: StrPath | None = None) -> str:
    return keys.public_key_of(signing_key(home, path))


def read_public_keys(given: StrPath | Iterable[StrPath]) -> list[str]:
    paths = [given] if isinstance(given, str | os.PathLike) else given
    hint = "`deploy key` prints a publisher's public key."
    return list(dict.fromkeys(_checked(keys.checked_public_key, read_pem(path), path, hint) for path in paths))


def read_pem(path: StrPath) -> str:
    """Whatever an editor or a shell on Windows has done to it."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(_MAX_PEM_BYTES)
    except OSError as error:
        raise NotFoundError(f"{path} cannot be read: {error.strerror}") from error
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    return "".join(f"{line.strip()}\n" for line in text.splitlines() if line.isascii())


def _own_key(home: Home) -> Path:
    path = home.folder("signing") / "key.pem"
    if not path.exists():
        # A link fails where a rename would replace the key that another process has just signed with.
        write_private(draft := path.with_name(f".{secrets.token_hex(6)}"), keys.new_key())
        with suppress(FileExistsError):
            os.link(draft, path)
        draft.unlink()
        sync(path.parent)
    return path


def _checked(read: Callable[[str], str], pem: str, path: object, hint: str) -> str:
    try:
        return read(pem)
    except ConfigError as error:
        raise ConfigError(f"the key {path} cannot be used: {error.message}", hint=hint) from error
