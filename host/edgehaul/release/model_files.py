"""A model's files on the host: the one that the user named, and the weights that it keeps beside it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from edgehaul_core.errors import NotFoundError
from edgehaul_core.formats import ModelHeader, OmHeader, OnnxHeader, external_paths, read_header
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
        beside = {File.of(file, f"{folder}/{name}"): file for name, file in _beside(path, header).items()}
        return cls(header, main, {main: path, **beside})


def _beside(path: Path, header: ModelHeader) -> dict[str, Path]:
    if isinstance(header, OnnxHeader):
        return external_paths(path, header)
    if isinstance(header, OmHeader) and header.external_weights:
        weights = {f"weight/{file.name}": file for file in sorted(path.parent.glob("weight/*")) if file.is_file()}
        if not weights:
            raise NotFoundError(
                f"{path.name} keeps its weights in a folder named weight, and there is none beside it",
                hint="Copy that folder from where atc wrote the model.",
            )
        return weights
    return {}
