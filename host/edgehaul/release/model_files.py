"""A model's files on the host: the one that the user named, and the weights that it keeps beside it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from edgehaul_core.formats import ModelHeader, read_header
from edgehaul_core.manifest import File


@dataclass(frozen=True)
class ModelFiles:
    """`main` is the model file's entry among `files`, which maps each entry to its place on the host."""

    header: ModelHeader
    main: File
    files: dict[File, Path]

    @classmethod
    def gather(cls, path: Path, folder: str) -> ModelFiles:
        """Digest the model at `path`, for the release's `folder`."""
        header = read_header(path)
        # One name for every model keeps a push's identity independent of what the file is called.
        main = File.of(path, f"{folder}/main.{header.format}")
        beside = {File.of(file, f"{folder}/{name}"): file for name, file in header.side_files(path).items()}
        return cls(header, main, {main: path, **beside})
