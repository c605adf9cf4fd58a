"""How much memory is left, within the machine and the agent's control groups."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import Optional

_ROOT = Path("/")


def available_bytes(root: Path = _ROOT) -> Optional[int]:
    kibibytes = _number(_read(root / "proc/meminfo"), "MemAvailable:")
    amounts = [] if kibibytes is None else [kibibytes * 1024]
    own_group = re.search(r"^0::(/.*)$", _read(root / "proc/self/cgroup"), re.MULTILINE)
    if own_group:
        path = PurePosixPath(own_group[1])
        for group in (path, *path.parents):
            room = _room_in(root / "sys/fs/cgroup" / group.relative_to("/"))
            amounts += [] if room is None else [room]
    return min(amounts, default=None)


def oom_kills() -> Optional[int]:
    """How many processes the kernel has killed for lack of memory since it started."""
    return _number(_read(Path("/proc/vmstat")), "oom_kill")


def _room_in(group: Path) -> Optional[int]:
    limit, used = _number(_read(group / "memory.max")), _number(_read(group / "memory.current"))
    if limit is None or used is None:
        return None
    reclaimable = _number(_read(group / "memory.stat"), "inactive_file") or 0
    return max(limit - used + reclaimable, 0)


def _number(text: str, label: str = "") -> Optional[int]:
    found = re.search(rf"^{label}\s*(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else None


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
