"""Receives files into the store. Every file enters this way, whether it comes from a host or from a registry."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgehaul_agent.store.blobs import Blobs, disk_errors
from edgehaul_core.errors import DamagedFileError, StorageError
from edgehaul_core.files import read_chunks, sync
from edgehaul_core.manifest import File

_SYNC_INTERVAL_S = 0.05
_SYNC_BYTES = 4 * 2**20


class IncomingFile:
    """A file that is being received. An earlier transfer already delivered its first `kept_bytes`."""

    def __init__(self, file: File, path: Path, adopt: Callable[[File, Path], None]) -> None:
        self.file = file
        self.kept_bytes = 0
        self._path = path
        self._adopt = adopt
        self._digest = hashlib.sha256()
        if path.exists() and path.stat().st_size <= file.size_bytes:
            for chunk in read_chunks(path):
                self.kept_bytes += len(chunk)
                self._digest.update(chunk)
        self.kept_digest = self._digest.hexdigest()
        self.left_bytes = file.size_bytes - self.kept_bytes

    @contextmanager
    def writing(self, *, resume: bool) -> Iterator[Callable[[bytes], None]]:
        """Yield a function that appends data. After the block, store the file or raise DamagedFileError."""
        resume = resume and self.kept_bytes > 0
        digest = self._digest if resume else hashlib.sha256()
        try:
            with disk_errors(), self._path.open("ab" if resume else "wb") as output, _synced_behind(self._path):

                def write(data: bytes) -> None:
                    if output.tell() + len(data) > self.file.size_bytes:
                        raise self._damaged(f"more than its {self.file.size_bytes} bytes came")
                    output.write(data)
                    output.flush()
                    digest.update(data)
                    self.left_bytes = self.file.size_bytes - output.tell()

                yield write
                if output.tell() != self.file.size_bytes or digest.hexdigest() != self.file.digest:
                    raise self._damaged(f"{output.tell()} of {self.file.size_bytes} bytes came, with another digest")
            with disk_errors():
                self._adopt(self.file, self._path)
        except (DamagedFileError, StorageError):
            with suppress(OSError):
                self._path.unlink()
            raise

    def _damaged(self, fault: str) -> DamagedFileError:
        return DamagedFileError(
            f"{self.file.path} did not arrive intact: {fault}",
            hint="Push again, and leave the file unchanged meanwhile.",
        )


class Intake:
    """One transfer's files. Life cycle: enter, write what `drafts` yields, use the files, `conclude`, exit.

    The files are held throughout. After an interruption, what has arrived is kept for the model's next transfer.
    """

    def __init__(self, blobs: Blobs, model: str, files: Sequence[File]) -> None:
        self._blobs = blobs
        self._model = model
        self._files = files
        self._resumable = bool(model)
        self._undo = ExitStack()

    def __enter__(self) -> Intake:
        self._undo.enter_context(self._blobs.holding(self._files))
        self._undo.callback(self._tidy)
        return self

    @contextmanager
    def drafts(self) -> Iterator[list[IncomingFile]]:
        """Yield a draft for each file that is missing or damaged. Raises StorageError if they would not fit."""
        partials, missing = self._blobs.partials, self._blobs.missing(self._files)
        with ExitStack() as undo:
            with disk_errors():
                paths = partials.take(self._model, [file.digest for file in missing], self._blobs.room_bytes())
                undo.callback(partials.release, paths)
                undo.callback(self._drop_overtaken, dict(zip(paths, missing)))
                partials.forget(self._model, but={file.digest for file in self._files})
                drafts = [IncomingFile(file, path, self._adopt) for file, path in zip(missing, paths)]
            with self._blobs.reserving(lambda: sum(draft.left_bytes for draft in drafts)):
                yield drafts

    def conclude(self) -> None:
        """Mark the files as used or refused, so that nothing is kept for resuming the transfer."""
        self._resumable = False

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._resumable &= not isinstance(error, (DamagedFileError, StorageError))
        self._undo.close()

    def _adopt(self, file: File, path: Path) -> None:
        self._blobs.partials.mark_whole(self._model, file.digest)
        self._blobs.adopt(file, path)

    def _drop_overtaken(self, starts: dict[Path, File]) -> None:
        """Delete partial files that another transfer has completed in the meantime."""
        for path, file in starts.items():
            with suppress(OSError):
                if path.exists() and not self._blobs.missing([file]):
                    path.unlink()

    def _tidy(self) -> None:
        if not self._resumable:
            self._blobs.partials.forget(self._model)


@contextmanager
def _synced_behind(path: Path) -> Iterator[None]:
    """Sync in the background while bytes arrive, so that the final sync is short and dirty pages do not pile up."""
    done, failures = threading.Event(), []

    def keep_syncing() -> None:
        synced_bytes = 0
        try:
            while not done.wait(_SYNC_INTERVAL_S):
                if (size_bytes := path.stat().st_size) - synced_bytes >= _SYNC_BYTES:
                    sync(path)
                    synced_bytes = size_bytes
        except OSError as error:  # The kernel reports a failed write only once.
            failures.append(error)

    (thread := threading.Thread(target=keep_syncing, name="sync", daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if failures:
        raise failures[0]
