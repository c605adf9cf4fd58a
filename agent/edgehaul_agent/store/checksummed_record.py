"""A record kept in two copies, in JSON that carries its schema and its own checksum."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, Optional, TypeVar

from edgehaul_agent.store.mirrored_file import MirroredFile, content_of, restored, too_new
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.serialization import from_versioned, to_versioned

T = TypeVar("T")


class ChecksummedRecord(MirroredFile, Generic[T]):
    def __init__(self, path: Path, kind: type[T], schema: int) -> None:
        super().__init__(path, _is_sealed)
        self._kind = kind
        self._schema = schema

    def read(self) -> Optional[T]:
        """Return the record, or None if neither copy is intact.

        Changes nothing on disk. Raises VersionMismatchError if a newer agent wrote the file.
        """
        records = [self._parse(path) for path in self.paths if self._is_whole(path)]
        if records:
            return records[0]
        for path in self.paths:
            if isinstance(schema := _data_of(content_of(path)).get("schema"), int) and schema > self._schema:
                raise too_new(path, f"its schema is {schema}, not {self._schema}")
        return None

    def set_aside(self, lost: str) -> list[str]:
        """Set damaged copies aside and return the messages to report, or `[lost]` if neither copy was intact."""
        survives, damaged = self.sound() is not None, self.set_aside_damaged()
        return list(map(restored, damaged)) if survives else [lost]

    def save(self, record: T) -> None:
        """Write both copies, or raise OSError."""
        data = to_versioned(record, self._schema)
        self.write(lambda draft: draft.write_text(json.dumps({**data, "seal": _seal(data)}, indent=1)))

    def _parse(self, path: Path) -> T:
        data = _data_of(content_of(path))
        data.pop("seal", None)
        try:
            return from_versioned(self._kind, data, self._schema)
        except (ValueError, EdgehaulError) as error:  # The checksum is correct, so the file is newer, not damaged.
            raise too_new(path, str(error)) from error


def _data_of(content: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(data := json.loads(content), dict):
            return data
    return {}


def _is_sealed(content: bytes) -> bool:
    data = _data_of(content)
    return bool(data.pop("seal", None) == _seal(data))


def _seal(data: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
