"""What a sensor is, and what it writes its findings on."""

from __future__ import annotations

import errno
import math
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from edgehaul_core import telemetry as t

FILE_LIMIT_S = 1.0
TOOL_LIMIT_S = 10.0
_MAX_FILE_BYTES = 2**20
_TOOL_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/opt/vc/bin", "/opt/rocm/bin")
_UNSUPPORTED = (errno.ENOENT, errno.ENODEV, errno.ENODATA, errno.EOPNOTSUPP)


@dataclass
class SensorReadings:
    readings: list[t.Reading] = field(default_factory=list)
    conditions: list[t.Condition] = field(default_factory=list)
    unread: list[t.Unread] = field(default_factory=list)
    accelerators: list[t.Accelerator] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    facts: dict[str, object] = field(default_factory=dict)
    """Further fields of `Hardware`."""

    def add(self, kind: str, source: str, value: Optional[float]) -> None:
        """None is a value that the hardware says it does not have."""
        if value is None:
            self.unread.append(t.Unread(kind, source, t.UNSUPPORTED, "the driver gives no value"))
        elif math.isfinite(value):
            self.readings.append(t.Reading(kind, source, round(float(value), 3)))
        else:
            self.unread.append(t.Unread(kind, source, t.FAILED, f"the driver gives {value}"))

    def extend(self, other: SensorReadings) -> None:
        self.readings += other.readings
        self.conditions += other.conditions
        self.unread += other.unread
        self.accelerators += other.accelerators
        self.versions.update(other.versions)
        self.facts.update(other.facts)

    @contextmanager
    def attempt(self, kind: str, source: str) -> Iterator[None]:
        """A failure inside is written down, and goes no further."""
        try:
            yield
        except (OSError, ValueError) as error:
            self.unread.append(t.Unread(kind, source, _cause(error), str(error)[:200]))


@dataclass(frozen=True)
class Sensor:
    """What may block on its own. It is not read again within `rest_s`, and is given up after `limit_s`."""

    kind: str
    source: str
    read: Callable[[SensorReadings], None]
    limit_s: float = FILE_LIMIT_S
    rest_s: float = 0.0


def number_file(kind: str, source: str, path: Path, scale: float = 1.0) -> Sensor:
    return Sensor(kind, source, lambda sheet: sheet.add(kind, source, int(read_text(path)) * scale))


def read_text(path: Path) -> str:
    """Uses `os.read`, since a file object answers EAGAIN with None."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        data = b""
        while len(data) < _MAX_FILE_BYTES and (more := os.read(descriptor, 2**16)):
            data += more
    finally:
        os.close(descriptor)
    return data.decode(errors="replace").strip("\0 \t\n")


def label(path: Path) -> str:
    """A constant of the kernel's, which asks no hardware; empty when it cannot be read."""
    try:
        return read_text(path)
    except OSError:
        return ""


def constant(path: Path) -> Optional[int]:
    text = label(path)
    return int(text) if text.isdecimal() else None


def numbered(paths: Iterable[Path]) -> list[Path]:
    """With `zone2` before `zone10`."""
    return sorted(paths, key=lambda path: (len(str(path)), path))


def find_tool(root: Path, name: str) -> Optional[str]:
    """A service's PATH often lacks the folders that vendors install into."""
    folders = (str(root / folder[1:]) for folder in (*os.get_exec_path(), *_TOOL_FOLDERS) if folder.startswith("/"))
    return shutil.which(name, path=os.pathsep.join(folders))


def run_tool(*command: str, limit_s: float = TOOL_LIMIT_S) -> str:
    """The tool's output. Raises PermissionError, TimeoutError or another OSError."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=limit_s, errors="replace", check=False
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"{name} gave no answer within {limit_s:g} s") from None
    if done.returncode == 0:
        return done.stdout
    said = " ".join(f"{done.stderr} {done.stdout}".split())
    denied = any(words in said.lower() for words in ("permission", "can't open device", "vchi initialization"))
    raise (PermissionError if denied else OSError)(f"{name} ended with status {done.returncode}: {said}")


def _cause(error: Exception) -> str:
    if isinstance(error, PermissionError):
        return t.DENIED
    return t.UNSUPPORTED if isinstance(error, OSError) and error.errno in _UNSUPPORTED else t.FAILED
