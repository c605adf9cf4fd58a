"""Chunks, pairs and encodes files once, and shares the results among all the devices of a push."""

from __future__ import annotations

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from edgehaul.client.transfer import delta_bases
from edgehaul.client.transfer.weight_matching import Pair, Span, WeightIndex, pair_weights
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.files import sha256_of
from edgehaul_core.manifest import File
from edgehaul_core.transfer import pieces
from edgehaul_core.transfer.chunks import Chunk, cut

T = TypeVar("T")


class Encoder:
    """Thread-safe. With a `spool` file, encoded pieces are stored there and reused for the next device."""

    def __init__(self, spool: BinaryIO | None = None) -> None:
        self._spool = spool
        self._lock = threading.Lock()
        self._key_locks: defaultdict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._results: dict[Hashable, Any] = {}
        self._spooled_bytes = self._encoded_bytes = 0
        self._encoding_s = 0.0

    @property
    def encoding_s_per_byte(self) -> float:
        return self._encoding_s / max(self._encoded_bytes, 1)

    def chunks(self, file: File, path: Path) -> list[Chunk]:
        return self._once(("chunks", file.digest), lambda: list(cut(path)))

    def pairs(self, new: WeightIndex, old: WeightIndex) -> dict[str, list[Pair]]:
        """Return the weight pairs by the new file's digest, in file order.

        A damaged `old` is removed and gives none.
        """

        def make() -> dict[str, list[Pair]]:
            pairs = defaultdict(list)
            with suppress(OSError, EdgehaulError):
                if any(sha256_of(path) != file.digest for file, path in old.files.items()):
                    delta_bases.forget(old)
                    return {}
                for pair in sorted(pair_weights(new, old)):
                    pairs[pair.new.digest].append(pair)
            return dict(pairs)

        return self._once(("pairs", *new.files, *old.files), make)

    def encode(self, piece: Pair | Span) -> bytes:
        with self._lock_for(piece):
            if self._spool and piece in self._results:
                return os.pread(self._spool.fileno(), *self._results[piece])
            encoded = self._compress(piece) if isinstance(piece, Span) else _difference(piece)
            if self._spool:
                with self._lock:
                    offset = self._spooled_bytes
                    self._spooled_bytes += len(encoded)
                with suppress(OSError):  # On a full disk the next device's piece is encoded again.
                    if os.pwrite(self._spool.fileno(), encoded, offset) == len(encoded):
                        self._results[piece] = len(encoded), offset
            return encoded

    def _compress(self, span: Span) -> bytes:
        data, started = span.read(), time.thread_time()
        encoded = pieces.compressed(data)
        with self._lock:
            self._encoding_s += time.thread_time() - started
            self._encoded_bytes += len(data)
        return encoded

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock_for(key):
            if key not in self._results:
                self._results[key] = make()
            return cast(T, self._results[key])

    def _lock_for(self, key: Hashable) -> threading.Lock:
        with self._lock:
            return self._key_locks[key]


def _difference(pair: Pair) -> bytes:
    try:
        return pair.encode()
    except FileNotFoundError:  # Another push has evicted the earlier model from the cache.
        return pieces.compressed(pair.new.read())
