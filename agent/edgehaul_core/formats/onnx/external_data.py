"""Finding the files in which an ONNX model keeps its weights."""

from __future__ import annotations

import os
import posixpath
import stat
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from edgehaul_core.errors import CorruptModelError, NotFoundError, StorageError, UnsupportedModelError
from edgehaul_core.text import printable

if TYPE_CHECKING:
    from edgehaul_core.formats.onnx.header import OnnxHeader


def external_paths(model: Path, header: OnnxHeader) -> dict[str, Path]:
    """Map each external file's normalised POSIX path, relative to the model's folder, to the real file.

    These files are sent to devices, so a model must not be able to name any other file of this machine.
    Raises UnsupportedModelError for a path that is absolute or leaves the folder, NotFoundError for a missing
    file, and CorruptModelError for one that is too short.
    """
    paths = {}
    for location in header.external_files:
        subject = f"{printable(model.name)} keeps weights in {location!r}"
        relative = _normalised(location, subject)
        real = _real_path(model, relative, subject)
        _require_whole(real, header.external_bytes.get(location, 0), subject)
        paths[relative] = real
    return paths


def _normalised(location: str, subject: str) -> str:
    if "\0" in location:
        raise CorruptModelError(f"{subject}, which is no valid path", hint="Export the model again.")
    # Windows rules accept both separators, so they also catch what a model exported there would mean.
    if PureWindowsPath(location).root:
        raise _outside(f"{subject}, which is an absolute path")
    relative = posixpath.normpath(location)
    if ".." in PureWindowsPath(relative).parts:
        raise _outside(f"{subject}, which leaves the model's folder")
    return relative


def _real_path(model: Path, relative: str, subject: str) -> Path:
    # Unlike Path.resolve before Python 3.13, realpath does not raise on a loop of links.
    folder = Path(os.path.realpath(model.parent))
    real = Path(os.path.realpath(folder / relative))
    # A Hugging Face cache links the model and its data alike into one folder of blobs.
    beside_real_model = real.parent == Path(os.path.realpath(model)).parent
    if not real.is_relative_to(folder) and not beside_real_model:
        raise _outside(f"{subject}, which leaves the model's folder by a link to {printable(str(real))}")
    return real


def _require_whole(real: Path, needed_bytes: int, subject: str) -> None:
    hint = "Copy the model together with its data files."
    try:
        status = real.stat()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise NotFoundError(f"{subject}, which is missing", hint=hint) from error
    except OSError as error:
        raise StorageError(f"{subject}, which cannot be read: {error.strerror}", hint=hint) from error
    if not stat.S_ISREG(status.st_mode):
        raise NotFoundError(f"{subject}, which is not a regular file", hint=hint)
    if status.st_size < needed_bytes:
        raise CorruptModelError(
            f"{subject}, which is truncated: it holds {status.st_size} of {needed_bytes} bytes",
            hint="Copy or download that file again; in a Git checkout, run `git lfs pull`.",
        )


def _outside(message: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        message, hint="Save the model again with its data in its own folder, under a relative name."
    )
