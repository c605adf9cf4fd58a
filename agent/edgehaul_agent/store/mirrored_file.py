"""A small, essential file of the store, kept in two copies."""

from __future__ import annotations

import errno
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Optional

from edgehaul_core.errors import VersionMismatchError
from edgehaul_core.files import replacing, sync

Fill = Callable[[Path], object]
"""Writes the whole content to a new file, or raises OSError."""
_NOT_DAMAGE = (errno.EACCES, errno.EPERM, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class MirroredFile:
    """`is_sound` says whether a file's content is intact. The caller holds a lock.

    A change is committed once the first copy has it. The second copy is older than the first only after a crash.
    """

    def __init__(self, path: Path, is_sound: Callable[[bytes], bool]) -> None:
        self.paths = (path, path.with_name(f"{path.name}.copy"))
        self._is_sound = is_sound

    def exist(self) -> bool:
        return any(path.exists() for path in self.paths)

    def sound(self) -> Optional[Path]:
        """Return the newest intact copy, if there is one."""
        return next((path for path in self.paths if self._is_whole(path)), None)

    def agree(self) -> bool:
        try:
            first, second = map(content_of, self.paths)
        except OSError:
            return False
        return first == second and self._is_sound(first)

    def set_aside_damaged(self) -> list[str]:
        """Rename damaged copies to `*.damaged`, replacing older ones. Return the names of damaged or missing copies."""
        damaged = [path for path in self.paths if not self._is_whole(path)]
        for path in damaged:
            with suppress(OSError):
                path.replace(path.with_name(f"{path.name}.damaged"))
        return [path.name for path in damaged]

    def write(self, fill: Fill) -> None:
        first, second = self.paths
        try:
            _replace(first, fill)
        except OSError:
            # On a full disk, delete the second copy to make room, so that a model can still be removed or rolled back.
            if not self._is_whole(first):
                raise
            second.unlink(missing_ok=True)
            _replace(first, fill)
        finally:
            self._copy()

    def _copy(self) -> None:
        first, second = self.paths
        try:
            if self._is_whole(first):
                _replace(second, lambda draft: shutil.copyfile(first, draft))
        except OSError:
            with suppress(OSError):
                second.unlink()
                sync(second.parent)

    def _is_whole(self, path: Path) -> bool:
        return self._is_sound(content_of(path))


def restored(name: str) -> str:
    """Return the message that reports that one of the two copies was damaged."""
    return f"{name} was damaged, and is restored with nothing lost; check the disk, and push again to clear this"


def too_new(path: Path, sign: str) -> VersionMismatchError:
    return VersionMismatchError(
        f"{path} was written by a newer Edgehaul ({sign}), and is left as it is",
        hint="Upgrade the agent: upgrade Edgehaul on the host, and for a remote device run `deploy agent install`.",
    )


def content_of(path: Path) -> bytes:
    """Return the content, or nothing if the file is missing or damaged. Other errors, such as EMFILE, are raised."""
    try:
        return path.read_bytes()
    except OSError as error:
        if error.errno in _NOT_DAMAGE:
            raise
        return b""


def _replace(path: Path, fill: Fill) -> None:
    with replacing(path) as draft:
        fill(draft)
