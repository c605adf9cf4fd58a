"""The size limit of the host's caches."""

from __future__ import annotations

import shutil
from pathlib import Path

MAX_BYTES = 4 * 10**9
"""The limit of each cache. Beyond it, the least recently used entries are deleted. A larger entry is not kept."""


def trim(folder: Path) -> None:
    """Trim a cache to the limit. Each entry is a folder, whose modification time says when it was last used."""
    total_bytes = 0
    for place in sorted(folder.iterdir(), key=lambda place: -place.stat().st_mtime):
        total_bytes += sum(file.stat().st_size for file in place.iterdir())
        if total_bytes > MAX_BYTES:
            shutil.rmtree(place, ignore_errors=True)
