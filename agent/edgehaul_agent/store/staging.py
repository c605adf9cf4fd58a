"""Receiving the files of an offer."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Union

from edgehaul_agent.store.blobs import Blobs
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import MAX_FILES, File


@dataclass(frozen=True)
class Missing:
    files: Sequence[File]


@dataclass(frozen=True)
class Received:
    total_bytes: int


class Complete:
    """Every offered file is in the store."""


def stage(
    blobs: Blobs, files: Sequence[File], chunks: Iterator[bytes]
) -> Generator[Union[Missing, Received, Complete], None, None]:
    """Take what is missing from `chunks`, and then hold all of `files` until `chunks` ends."""
    if len(files) > MAX_FILES:
        raise UsageError(f"an offer holds at most {MAX_FILES} files, not {len(files)}")
    with blobs.holding(files):
        missing = blobs.missing(files)
        with blobs.reserving(sum(file.size_bytes for file in missing)):
            yield Missing(missing)
            total_bytes = 0
            for file in missing:
                for size_bytes in blobs.receive(file, chunks):
                    total_bytes += size_bytes
                    yield Received(total_bytes)
        yield Complete()
        if next(chunks, None) is not None:
            raise UsageError("more bytes came than the offer declared")
