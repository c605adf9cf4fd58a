"""Uploads blobs in chunks, and continues after a cut from the offset that the registry reports."""

from __future__ import annotations

import io
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO, Optional

import requests

from edgehaul_core.errors import AccessDeniedError, EdgehaulError, UnreachableError
from edgehaul_core.files import CHUNK_BYTES as _PIECE_BYTES
from edgehaul_core.registry.client import RefusedError, Repository, digest_of
from edgehaul_core.registry.session import BusyRegistryError

# ECR refuses chunks below 5 MiB and GHCR those above 4 MiB, so no one size suits both.
CHUNK_BYTES, SMALL_CHUNK_BYTES = 10 * 2**20, 4 * 2**20
PAUSES_S = (0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0)
"""The waits after successive failures. They start again whenever the upload gets further than before."""
# A registry may move a blob to its final place before it responds.
_COMMIT_TIMEOUT_S = 600.0
_TOO_LARGE = (413, 416)
_MAX_SESSION_ERRORS = 2


@dataclass
class UploadSession:
    """An upload that the registry has open at the URL `location`. `min_chunk_bytes` is the registry's own demand."""

    location: str
    min_chunk_bytes: int = 0


class UploadObserver:
    """Hears how an upload goes. These defaults ignore it."""

    def sent(self, offset: int) -> None:
        """The blob has been sent up to `offset`, which falls after a cut."""

    def session_changed(self, session: Optional[UploadSession]) -> None:
        """A later upload of the blob can continue `session`. None means that there is nothing to continue."""

    def waiting(self, error: UnreachableError) -> None:
        """The upload failed with `error`, and is tried again after a pause."""


class Uploader:
    """Uploads to one repository, and remembers which size of chunk it accepts. `chunk_bytes` is None for no chunks."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self.chunk_bytes: Optional[int] = CHUNK_BYTES

    def put_bytes(self, data: bytes) -> str:
        """Return the `sha256:...` of `data`."""
        digest = digest_of(data)
        self.put(digest.partition(":")[2], io.BytesIO(data), UploadObserver())
        return digest

    def put(
        self, digest_hex: str, source: BinaryIO, observer: UploadObserver, earlier: Optional[UploadSession] = None
    ) -> None:
        """Upload `source`, continuing the `earlier` session if it is still open. The registry verifies the digest."""
        _Upload(self, digest_hex, source, observer, earlier).run()


class _Slice:
    """A part of a file as a request body of known length. It starts again when the request is resent."""

    def __init__(self, source: BinaryIO, start: int, end: int, on_offset: Callable[[int], None]) -> None:
        self._source, self._start, self._end, self._on_offset = source, start, end, on_offset

    def __len__(self) -> int:
        return self._end - self._start

    def __iter__(self) -> Iterator[bytes]:
        offset = self._source.seek(self._start)
        while piece := self._source.read(min(_PIECE_BYTES, self._end - offset)):
            yield piece
            offset += len(piece)
            self._on_offset(offset)


class _Upload:
    """One blob. `_resumed` says that the session's offset came from the registry, which may be wrong about it."""

    def __init__(
        self,
        uploader: Uploader,
        digest_hex: str,
        source: BinaryIO,
        observer: UploadObserver,
        session: Optional[UploadSession],
    ) -> None:
        self._uploader, self._repository = uploader, uploader.repository
        self._digest_hex, self._source, self._observer = digest_hex, source, observer
        self._size_bytes = source.seek(0, io.SEEK_END)
        self._session = session
        self._offset = self._furthest = self._failures = 0
        self._server_errors = 0
        self._resumed = False

    def run(self) -> None:
        while True:
            try:
                self._attempt()
                break
            except UnreachableError as error:
                if self._session and isinstance(error, BusyRegistryError) and error.status == 500:
                    self._suspect_session()
                self._pause_after(error)
            except RefusedError as error:
                self._abandon()
                self._adapt_to(error)
        self._remember(None)
        self._observer.sent(self._size_bytes)

    def _attempt(self) -> None:
        if self._session and not self._resume(self._session):
            self._abandon()
            # The cut may have lost only the answer to the last request.
            if self._repository.has_blob(self._digest_hex):
                return
        session = self._session or self._open()
        step_bytes = max(self._uploader.chunk_bytes or self._size_bytes, session.min_chunk_bytes)
        while self._size_bytes - self._offset > step_bytes:
            response = self._send("PATCH", session, self._offset + step_bytes)
            self._follow(session, response)
            # The answer's Range is ignored, because ECR's stays at the end of the first chunk.
            self._reach(self._offset + step_bytes)
            self._server_errors = 0
        # The last chunk goes with the digest, so a small blob is an ordinary upload in one piece.
        self._send("PUT", session, self._size_bytes)

    def _open(self) -> UploadSession:
        self._offset, self._resumed = 0, False
        response = self._repository.call("POST", "blobs/uploads/", (202,))
        least = response.headers.get("OCI-Chunk-Min-Length", "")
        session = UploadSession(response.url, int(least) if re.fullmatch("[0-9]{1,18}", least) else 0)
        self._follow(session, response)
        return session

    def _resume(self, session: UploadSession) -> bool:
        """Ask the registry how much it has, and return whether the session can go on from there."""
        try:
            response = self._repository.call("GET", session.location, (200, 202, 204))
        except (RefusedError, AccessDeniedError):
            return False
        # "0-0" can mean no byte or one.
        found = re.fullmatch("(?:bytes=)?0-([1-9][0-9]{0,17})", response.headers.get("Range", ""))
        if not found or int(found[1]) >= self._size_bytes:
            return False
        self._follow(session, response)
        self._reach(int(found[1]) + 1)
        self._resumed = True
        return True

    def _send(self, method: str, session: UploadSession, end: int) -> requests.Response:
        headers, last = {"Content-Type": "application/octet-stream"}, method == "PUT"
        if 0 < end - self._offset < self._size_bytes:
            headers["Content-Range"] = f"{self._offset}-{end - 1}"
        return self._repository.call(
            method,
            session.location,
            (201,) if last else (201, 202, 204),  # ECR answers a chunk with 201.
            headers=headers,
            params={"digest": f"sha256:{self._digest_hex}"} if last else None,
            data=_Slice(self._source, self._offset, end, self._observer.sent) or b"",
            patience_s=_COMMIT_TIMEOUT_S if last else None,
        )

    def _suspect_session(self) -> None:
        """Give up a session that keeps causing server errors while the registry works, and after two, give up chunks.

        Gitea reports an offset for a session whose chunk was cut, and then answers each write to it with 500.
        """
        try:
            self._repository.has_blob(self._digest_hex)
        except UnreachableError:
            return
        self._server_errors += 1
        if self._server_errors % _MAX_SESSION_ERRORS == 0:
            self._abandon()
        if self._server_errors == 2 * _MAX_SESSION_ERRORS:
            self._uploader.chunk_bytes = None

    def _pause_after(self, error: UnreachableError) -> None:
        if self._failures == len(PAUSES_S):
            hint = "Run the command again. It continues the upload if the registry has kept it."
            raise UnreachableError(error.message, hint=hint) from error
        self._observer.waiting(error)
        time.sleep(PAUSES_S[self._failures])
        self._failures += 1

    def _adapt_to(self, refusal: RefusedError) -> None:
        """Choose how the next session differs from the one that was refused, or raise if nothing is left to try."""
        chunk_bytes = self._uploader.chunk_bytes
        if refusal.method == "POST" or "DENIED" in refusal.codes:
            raise refusal
        if self._resumed:
            return
        if chunk_bytes and min(chunk_bytes, self._size_bytes) > SMALL_CHUNK_BYTES and refusal.status in _TOO_LARGE:
            self._uploader.chunk_bytes = SMALL_CHUNK_BYTES
        elif chunk_bytes and chunk_bytes < self._size_bytes:
            self._uploader.chunk_bytes = None
        else:
            raise refusal

    def _reach(self, offset: int) -> None:
        self._offset = offset
        if offset > self._furthest:
            self._furthest, self._failures = offset, 0

    def _follow(self, session: UploadSession, response: requests.Response) -> None:
        session.location = self._repository.location_of(response) or session.location
        self._remember(session)

    def _abandon(self) -> None:
        """Registries expire sessions by themselves, so a failure to cancel one does not matter."""
        if session := self._session:
            self._remember(None)
            with suppress(EdgehaulError):
                self._repository.call("DELETE", session.location, (202, 204))

    def _remember(self, session: Optional[UploadSession]) -> None:
        self._session = session
        self._observer.session_changed(session)
