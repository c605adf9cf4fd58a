"""Temporary folders, which hold whole models and so must not outlive a killed process for long."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = "edgehaul-work-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder, locked while in use. This user's unlocked leftover folders are removed first."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        # Skip an empty folder, which another process may have just created and not yet locked.
        with suppress(OSError), ExitStack() as undo:
            if folder.lstat().st_uid == os.getuid() and any(folder.iterdir()):
                undo.enter_context(_locked(folder, fcntl.LOCK_NB))
                shutil.rmtree(folder)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name, _locked(Path(name), 0):
        yield Path(name)


@contextmanager
def _locked(folder: Path, flags: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)
