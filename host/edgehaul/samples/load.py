"""Finds and loads samples, independently of any model."""

from __future__ import annotations

import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgehaul.samples.options import Samples
from edgehaul_core.errors import InvalidInputError, NotFoundError
from edgehaul_core.files import format_size
from edgehaul_core.suggestions import suggest
from edgehaul_core.tensor_bytes import read_npz
from edgehaul_core.tensors import Array, Tensors

MAX_BYTES = 2_000_000_000
"""The limit on the total unpacked size of the samples."""

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".tif", ".tiff")
_SUFFIXES = (".npy", ".npz", *PICTURE_SUFFIXES)
_KINDS = ".npy, .npz, PNG, JPEG, BMP, WebP or TIFF"
_PICTURE_MAGIC = re.compile(rb"\x89PNG|\xff\xd8\xff|BM|RIFF....WEBP|II[*+]\0|MM\0[*+]", re.DOTALL)
_MAX_NAMED = 3
# NumPy parses a header as Python source and an archive with zipfile, and lets their errors through.
_DAMAGE = (
    ValueError,
    EOFError,
    MemoryError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class RawSample:
    """Tensors by name, one array without a name, or the path of a picture. `origin` is for messages."""

    origin: str
    content: Tensors | Array | Path


def load_samples(samples: Samples | Array) -> Iterator[RawSample]:
    """Yield the samples, loading each on demand. There is always at least one."""
    if isinstance(samples, np.ndarray):
        yield RawSample("the array", samples)
    elif isinstance(samples, str | os.PathLike):
        yield from map(_load_file, sample_files(Path(samples)))
    elif isinstance(samples, Mapping):
        yield RawSample("the sample", samples)
    elif files := _listed_files(samples):
        yield from map(_load_file, files)
    elif isinstance(samples, list | tuple) and samples and all(isinstance(item, Mapping) for item in samples):
        yield from (RawSample(f"sample {number}", item) for number, item in enumerate(samples, 1))
    else:
        raise InvalidInputError("samples must be a path, a mapping of names to arrays, or a list of such mappings")


def require_within_limit(origin: str, size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise InvalidInputError(
            f"{origin} brings the samples to {format_size(size_bytes)}; the limit is {format_size(MAX_BYTES)}"
        )


def sample_files(path: Path) -> list[Path]:
    """The files that `path` stands for, in the order of their samples."""
    return _listed(path)[0]


def left_out(*given: Samples | None) -> tuple[str, ...]:
    """Return a warning for each folder that holds entries other than samples. Hidden files are ignored."""
    folders = dict.fromkeys(Path(samples) for samples in given if isinstance(samples, str | os.PathLike))
    return tuple(_describe_left_out(folder, *found) for folder in folders if (found := _listed(folder))[1])


def has_pictures(samples: Samples) -> bool:
    files = sample_files(Path(samples)) if isinstance(samples, str | os.PathLike) else _listed_files(samples)
    return any(file.suffix.lower() in PICTURE_SUFFIXES for file in files)


def _listed_files(samples: Samples) -> list[Path]:
    """Empty unless `samples` is a list of files."""
    items = samples if isinstance(samples, list | tuple) else ()
    files = [item for item in items if isinstance(item, Path)]
    return files if len(files) == len(items) else []


def _listed(path: Path) -> tuple[list[Path], list[Path]]:
    """Return the sample files at `path`, and the folder's other entries."""
    try:
        if not path.is_dir():
            return [path], []
        visible = sorted((file for file in path.iterdir() if not file.name.startswith(".")), key=_natural_order)
        files = dict.fromkeys(file for file in visible if file.suffix.lower() in _SUFFIXES and not file.is_dir())
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be read: {error.strerror}") from error
    others = [file for file in visible if file not in files]
    if not files:
        only = f", only {_some(others)}" if others else ""
        raise NotFoundError(f"the folder {path} holds no {_KINDS} file{only}")
    return list(files), others


def _describe_left_out(folder: Path, files: list[Path], others: list[Path]) -> str:
    return (
        f"left out {len(others)} of the {len(files) + len(others)} entries in {folder}: {_some(others)}. "
        f"Only {_KINDS} files are read, and no subfolder"
    )


def _some(files: list[Path]) -> str:
    named = ", ".join(f"{file.name}/" if file.is_dir() else file.name for file in files[:_MAX_NAMED])
    return f"{named} and {len(files) - _MAX_NAMED} more" if len(files) > _MAX_NAMED else named


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """Sorts 2.npy before 10.npy."""
    parts = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def _load_file(path: Path) -> RawSample:
    try:
        return RawSample(str(path), _content(path))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise NotFoundError(f"there is no sample file or folder {path}", hint=_nearest(path)) from error
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be read: {error.strerror or error}") from error
    except _DAMAGE as error:
        if "allow_pickle" in str(error):
            raise InvalidInputError(
                f"{path} holds pickled Python objects, which could run code and are never loaded; "
                "save arrays of numbers, or of dtype str"
            ) from error
        raise InvalidInputError(f"{path} is damaged: {error}") from error


def _nearest(path: Path) -> str:
    try:
        beside = [file for file in path.parent.iterdir() if file.suffix.lower() in _SUFFIXES or file.is_dir()]
    except OSError:
        return ""
    return suggest(path.name, (file.name for file in beside if not file.name.startswith(".")))


def _content(path: Path) -> Tensors | Array | Path:
    if path.exists() and not path.is_file():
        raise InvalidInputError(f"{path} is not a regular file")
    with path.open("rb") as file:
        magic = file.read(12)
    if _PICTURE_MAGIC.match(magic):
        return path
    if magic.startswith(b"\x93NUMPY"):
        require_within_limit(str(path), path.stat().st_size)
        array: Array = np.load(path, allow_pickle=False)
        return array
    if magic.startswith(b"PK"):
        _require_arrays_only(path)
        return read_npz(path)
    raise InvalidInputError(f"{path} is not a {_KINDS} file" if magic else f"{path} is empty")


def _require_arrays_only(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        require_within_limit(str(path), sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            with archive.open(name) as member:
                if member.read(6) != b"\x93NUMPY":
                    raise InvalidInputError(f"{path} is not an .npz file: its member {name!r} is not an array")
