"""Files by digest. A file appears under its digest only when it is whole and on the disk."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from edgehaul_core.errors import DamagedFileError, StorageError
from edgehaul_core.files import format_size, read_chunks, sha256_of, sync
from edgehaul_core.manifest import File

RESERVE_BYTES = 4 * 2**20
"""Left free for the catalog and the log, so that a full store can still be managed."""
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


class Blobs:
    """`named` gives the digests that releases name; any other file lives only while it is held."""

    def __init__(self, store: Path, named: Callable[[], set[str]]) -> None:
        self._folder = store / "blobs"
        self._scratch = store / "scratch"
        self.runtime_cache = store / "cache"
        self._named = named
        self._lock = threading.Lock()
        self._held: Counter[str] = Counter()
        self._verified: set[str] = set()
        self._promised_bytes = 0
        self._folder.mkdir(exist_ok=True)
        self._scratch.mkdir(exist_ok=True)
        for leftover in self._scratch.iterdir():
            shutil.rmtree(leftover)
        self.collect()

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free

    @contextmanager
    def holding(self, files: Sequence[File]) -> Iterator[None]:
        """Keep `files` from being collected. While they are held, each is read for its digest only once."""
        digests = Counter({file.digest for file in files})
        with self._lock:
            self._held += digests
        try:
            yield
        finally:
            with self._lock:
                self._held -= digests
                self._verified &= set(self._held)
            self.collect()

    def missing(self, files: Sequence[File]) -> list[File]:
        """Of held `files`, those that are absent or damaged, once each. Content decides, not size."""
        distinct = {file.digest: file for file in reversed(files)}
        return [file for file in reversed(distinct.values()) if not self._is_intact(file)]

    def read(self, file: File) -> Generator[bytes, None, None]:
        with self.holding([file]):
            self.require([file])
            yield from read_chunks(self._folder / file.digest)

    def require(self, files: Sequence[File]) -> None:
        for file in self.missing(files):
            raise DamagedFileError(
                f"the device's copy of {file.path} is missing or damaged",
                hint="Push the model again to repair it.",
            )

    @contextmanager
    def reserving(self, size_bytes: int) -> Iterator[None]:
        """Refuse a transfer that would not fit beside the others in progress."""
        with self._lock:
            room_bytes = max(self.free_bytes() - self._promised_bytes - RESERVE_BYTES, 0)
            if size_bytes > room_bytes:
                raise StorageError(
                    f"the device needs {format_size(size_bytes)} of disk and has {format_size(room_bytes)} to spare",
                    hint="Free some space there, or `deploy remove` a model.",
                )
            self._promised_bytes += size_bytes
        try:
            yield
        finally:
            with self._lock:
                self._promised_bytes -= size_bytes

    def receive(self, file: File, chunks: Iterable[bytes]) -> Iterator[int]:
        """Store a held file from the next of `chunks`, yielding the size of each as it is written."""
        with self._scratch_folder() as folder:
            draft, digest, size_bytes = folder / "draft", hashlib.sha256(), 0
            with draft.open("wb") as output:
                for chunk in chunks if file.size_bytes else ():
                    size_bytes += output.write(chunk)
                    digest.update(chunk)
                    yield len(chunk)
                    if size_bytes >= file.size_bytes:
                        break
            # gRPC can end a cancelled stream as if it were complete, so only the content counts.
            if size_bytes != file.size_bytes or digest.hexdigest() != file.digest:
                raise DamagedFileError(
                    f"{file.path} did not arrive intact: {size_bytes} of {file.size_bytes} bytes, with another digest",
                    hint="Push again, and leave the file unchanged meanwhile.",
                )
            sync(draft)
            draft.replace(self._folder / file.digest)
            sync(self._folder)
        with self._lock:
            self._verified.add(file.digest)

    @contextmanager
    def checked_out(self, files: Sequence[File]) -> Iterator[Path]:
        """A folder that has `files` under their paths. Hard links cost no space and outlast collection."""
        with self._scratch_folder() as folder:
            for file in files:
                (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
                os.link(self._folder / file.digest, folder / file.path)
            yield folder

    def collect(self) -> None:
        with self._lock:
            kept = self._named() | set(self._held)
            for blob in self._folder.iterdir():
                if blob.name not in kept:
                    blob.unlink()

    def _is_intact(self, file: File) -> bool:
        blob = self._folder / file.digest
        try:
            if blob.stat().st_size != file.size_bytes:
                return False
            if file.digest not in self._verified and sha256_of(blob) != file.digest:
                return False
        except OSError:
            return False
        with self._lock:
            self._verified.add(file.digest)
        return True

    @contextmanager
    def _scratch_folder(self) -> Iterator[Path]:
        folder = None
        try:
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            yield folder
        except OSError as error:
            hint = "Check its disk, and free some space." if error.errno in _DISK_ERRORS else ""
            raise StorageError(f"the device's store cannot be written: {error.strerror}", hint=hint) from error
        finally:
            if folder:  # What cannot be removed now goes at the next start.
                shutil.rmtree(folder, ignore_errors=True)
