"""A published file, onto this host."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from edgehaul_core.errors import DamagedFileError, UnreachableError
from edgehaul_core.files import sha256_of
from edgehaul_core.manifest import File
from edgehaul_core.registry.client import Repository


def download(repository: Repository, file: File, path: Path, on_bytes: Callable[[int], None]) -> None:
    """Write `file` to `path`, verified. A download that breaks off is resumed for as long as that gets further."""
    with path.open("wb") as output:
        while (start := output.tell()) < file.size_bytes:
            try:
                with repository.blob(file.digest, start) as (resumed, pieces):
                    if not resumed:
                        output.truncate(output.seek(0))
                    for piece in pieces:
                        output.write(piece)
                        if output.tell() > file.size_bytes:
                            break
                        on_bytes(output.tell())
                break
            except UnreachableError:
                if output.tell() <= start:
                    raise
    if sha256_of(path) != file.digest:
        raise DamagedFileError(
            f"{file.path} at {repository.address} is not the file that was signed",
            hint=f"Delete the blob sha256:{file.digest} from the registry, and publish again.",
        )
