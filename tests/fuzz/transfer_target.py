"""The transfer decoder under fuzzing, on a real store that holds one file.

An input is up to four transfers in a row. Each is a `_PLAN` and then the stream as it would be on the wire.
"""

import hashlib
import struct
import tempfile
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.store.staging import stage
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.files import sha256_of
from edgehaul_core.manifest import File
from edgehaul_core.transfer import chunks, pieces
from edgehaul_core.transfer.messages import COUNT, Complete, Offer

_NEXT = b"<next>"
# Which of _FILES are offered, the size of the parts, the steps before the device gives up (0: none), and flags.
_PLAN = struct.Struct("BBBB")
_CONCLUDES, _NAMED, _RESTARTS = 1, 2, 4


def _file(content, surplus_bytes=0):
    return File("file", hashlib.sha256(content).hexdigest(), len(content) + surplus_bytes)


_WEIGHTS = np.random.default_rng(0).normal(0, 1, 128).astype("<f4")
_BASE, _TUNED = _WEIGHTS.tobytes(), (_WEIGHTS.view("<u4") + 1).tobytes()
_MOVED, _TEXT = b"moved" + _BASE, b"text " * 40
_STORED = _file(_BASE)
_FILES = [*map(_file, (_TUNED, _MOVED, _TEXT, b"", _BASE)), _file(_BASE, 1), _file(_TEXT, -1), _file(b"x", 2**21)]


def receive(content, folder):
    """Raises the last transfer's refusal, after checking the store."""
    with tempfile.TemporaryDirectory(dir=folder) as name:
        store, named, refusal = Path(name), {_STORED.digest}, None
        blobs = Blobs(store, lambda: named)
        blobs.path_of(_STORED.digest).write_bytes(_BASE)
        for transfer in content.split(_NEXT)[:4]:
            *plan, flags = _PLAN.unpack_from(transfer.ljust(_PLAN.size, b"\0"))
            try:
                _transfer(blobs, *plan, flags, transfer[_PLAN.size :])
                refusal = None
            except EdgehaulError as error:
                refusal = error
            with blobs.all_pinned() as stored:
                assert all(sha256_of(blobs.path_of(file.digest)) == file.digest for file in stored)
            assert not (blobs._held or blobs._pinned or blobs._promises or blobs.partials._busy)
            if flags & _RESTARTS:
                blobs = Blobs(store, lambda: named)
        blobs.partials.forget_all()
        blobs.collect()
        assert {path.name for path in store.rglob("*") if path.is_file()} == named
    if refusal:
        raise refusal


def _transfer(blobs, offered, part_bytes, patience, flags, stream):
    files = tuple(file for bit, file in enumerate(_FILES) if offered >> bit & 1)
    part_bytes = part_bytes * 8 + 1
    parts = [stream[start : start + part_bytes] for start in range(0, len(stream), part_bytes)]
    offer = Offer(files, "net" if flags & _NAMED else "", (_STORED,))
    with closing(stage(blobs, offer, iter(parts + [b""] * (flags & _CONCLUDES)))) as steps:
        for step in islice(steps, patience or None):
            if isinstance(step, Complete):
                assert all(blobs.path_of(file.digest).stat().st_size == file.size_bytes for file in files)


def seeds(folder):
    def transfer(offered, *stream, flags=_NAMED | _CONCLUDES):
        return _PLAN.pack(offered, 8, 0, flags) + b"".join(stream)

    none = COUNT.pack(0)
    question = COUNT.pack(2) + chunks.hash_of(b"unknown") + chunks.hash_of(_BASE)
    moved = pieces.plain(b"moved") + pieces.Piece(pieces.Coding.COPY, len(_BASE), source=_STORED.digest).pack()
    cut = transfer(
        0b101, none, none, pieces.compressed(_TUNED), none, pieces.plain(_TEXT[:9]), flags=_NAMED | _RESTARTS
    )
    return [
        *(transfer(0b1, none, none, pieces.difference(_TUNED, _BASE, width, _STORED.digest, 0)) for width in (1, 4, 8)),
        transfer(0b10, question, none, moved),
        transfer(0b11100, none, none, pieces.compressed(_TEXT), none),
        cut + _NEXT + transfer(0b101, none, COUNT.pack(9), pieces.compressed(_TEXT[9:])),
    ]
