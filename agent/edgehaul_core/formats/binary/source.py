"""Bounded reads from a model file that is not trusted."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from edgehaul_core.errors import CorruptModelError, NotFoundError, StorageError, UnsupportedModelError
from edgehaul_core.text import printable

WINDOW_BYTES = 16 * 1024
COPY_AGAIN = "Copy, download or compile the model again."


class BoundedReader:
    """An open model file, and the errors that name it.

    Reads go through one small window. A memory map would not fit a 32-bit board's address space, and would
    kill the process if the file shrank.
    """

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = printable(name)
        self.size_bytes = file.seek(0, os.SEEK_END)
        self._file = file
        self._window = b""
        self._window_start = 0

    def window(self, offset: int, size_bytes: int) -> tuple[bytes, int]:
        """A buffer that holds the range, and the index in it at which the range starts."""
        index = offset - self._window_start
        if index >= 0 and index + size_bytes <= len(self._window):
            return self._window, index
        if offset + size_bytes > self.size_bytes:
            raise self.corrupt(f"is truncated: it holds {self.size_bytes} bytes, not {offset + size_bytes}")
        self._file.seek(offset)
        self._window, self._window_start = self._file.read(max(size_bytes, WINDOW_BYTES)), offset
        if len(self._window) < size_bytes:
            raise self.corrupt("shrank while it was being read")
        return self._window, 0

    def read(self, offset: int, size_bytes: int) -> bytes:
        """Exactly that range. The caller bounds any size that the file supplied."""
        buffer, index = self.window(offset, size_bytes)
        return buffer[index : index + size_bytes]

    def corrupt(self, fault: str) -> CorruptModelError:
        return CorruptModelError(f"{self.name} {fault}", hint=COPY_AGAIN)

    def over_limit(self, limit: int, what: str) -> UnsupportedModelError:
        return UnsupportedModelError(
            f"{self.name} passes the limit of {limit} {what}",
            hint="The file is probably damaged; if it is not, export a simpler model.",
        )


@contextmanager
def open_source(path: Path) -> Iterator[BoundedReader]:
    """Open a regular file; any failure of the system, also inside the block, becomes an expected one."""
    shown = printable(str(path))
    if "\0" in str(path):
        raise NotFoundError(f"{shown} does not exist", hint="Check the path.")
    try:
        # Opening a named pipe would wait for a writer, so the kind is checked first.
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "a pipe, socket or device"
            raise NotFoundError(f"{shown} is {kind}, not a model file", hint="Name an .onnx or .om file.")
        with path.open("rb") as file:
            yield BoundedReader(file, path.name)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise NotFoundError(f"{shown} does not exist", hint="Check the path.") from error
    except OSError as error:
        raise StorageError(
            f"{shown} cannot be read: {error.strerror}", hint="Check the path and its permissions."
        ) from error
