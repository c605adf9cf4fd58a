"""Content-addressed file storage. A file appears under its digest only once it is complete and synced to disk."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgehaul_agent.store.partials import Partials
from edgehaul_core.errors import DamagedFileError, StorageError, UsageError
from edgehaul_core.files import read_chunks, sha256_of, sync
from edgehaul_core.manifest import File
from edgehaul_core.preflight import RESERVE_BYTES, require_disk

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


class Blobs:
    """The stored files. `named` returns the digests that releases refer to.

    Any other file is kept only while it is held or belongs to a transfer that can be resumed.
    """

    def __init__(self, store: Path, named: Callable[[], set[str]]) -> None:
        self._folder = store / "blobs"
        self._scratch = store / "scratch"
        self._indexes = store / "chunks"
        self.partials = Partials(store)
        self.runtime_cache = store / "cache"
        self._named = named
        self._lock = threading.Lock()
        self._held: Counter[str] = Counter()
        self._verified: set[str] = set()
        self._pinned: Counter[str] = Counter()
        self._promises: list[Callable[[], int]] = []
        for folder in (self._folder, self._scratch, self._indexes):
            folder.mkdir(exist_ok=True)
        for leftover in self._scratch.iterdir():
            shutil.rmtree(leftover, ignore_errors=True)
        self.collect()

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free

    def path_of(self, digest: str) -> Path:
        return self._folder / digest

    def index_of(self, digest: str) -> Path:
        """Return the path of a file's chunk index, which may not exist. The index is deleted with the file."""
        return self._indexes / digest

    @contextmanager
    def all_pinned(self) -> Iterator[list[File]]:
        """Yield all stored files, including damaged ones, and keep them from being collected during the block."""
        files = []
        with self._lock:
            for blob in self._folder.iterdir():
                with suppress(OSError, UsageError):
                    files.append(File(blob.name, blob.name, blob.stat().st_size))
            self._pinned += (digests := Counter(file.digest for file in files))
        try:
            yield files
        finally:
            with self._lock:
                self._pinned -= digests

    @contextmanager
    def holding(self, files: Sequence[File]) -> Iterator[None]:
        """Keep `files` from being collected. While a file is held, its digest is verified only once."""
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
        """Return the held `files` that are absent or damaged, without duplicates.

        Digests are verified, not just sizes.
        """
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
    def reserving(self, left_bytes: Callable[[], int]) -> Iterator[None]:
        """Reserve disk space for a transfer, or refuse it if it does not fit beside the transfers in progress.

        Interrupted transfers are deleted if that makes enough room.
        """
        size_bytes = left_bytes()
        if 0 < size_bytes - self.room_bytes() <= self._resumable_bytes():
            self.partials.forget_all()
            self.collect()
        with self._lock:
            require_disk(size_bytes, self.room_bytes())
            self._promises.append(left_bytes)
        try:
            yield
        finally:
            with self._lock:
                self._promises.remove(left_bytes)

    def room_bytes(self) -> int:
        return max(self.free_bytes() - sum(left_bytes() for left_bytes in tuple(self._promises)) - RESERVE_BYTES, 0)

    def adopt(self, file: File, draft: Path) -> None:
        """Move `draft`, which has matched the digest of a held `file`, into the store."""
        sync(draft)
        self.index_of(file.digest).unlink(missing_ok=True)
        draft.replace(self._folder / file.digest)
        sync(self._folder)
        with self._lock:
            self._verified.add(file.digest)

    @contextmanager
    def checked_out(self, files: Sequence[File]) -> Iterator[Path]:
        """Yield a folder with `files` at their paths.

        They are hard links, which take no space and survive collection.
        """
        # Anything that cannot be removed now is removed when the agent next starts.
        with disk_errors(), ExitStack() as undo:
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            for file in files:
                (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
                os.link(self._folder / file.digest, folder / file.path)
            yield folder

    def collect(self) -> None:
        with self._lock:
            named = self._named()
            self.partials.forget_stale(named)
            kept = named | set(self._held) | set(self._pinned) | self.partials.whole()
            for path in (*self._folder.iterdir(), *self._indexes.iterdir()):
                if path.name not in kept:
                    with suppress(OSError):  # Models must keep serving on a disk that has become read-only.
                        path.unlink()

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

    def _resumable_bytes(self) -> int:
        whole = self.partials.whole()
        with self.all_pinned() as files:
            return self.partials.idle_bytes() + sum(file.size_bytes for file in files if file.digest in whole)


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "Check its disk, and free some space." if error.errno in _DISK_ERRORS else ""
        raise StorageError(f"the device's store cannot be written: {error.strerror}", hint=hint) from error
