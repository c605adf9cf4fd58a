"""Finds the ONNX model in a folder that is laid out as a Hugging Face repository, and the name that it goes by."""

from __future__ import annotations

import os
from pathlib import Path

from edgehaul.compiler.formats.paddle import programs_in
from edgehaul_core.errors import UsageError
from edgehaul_core.text import printable

_SUBFOLDER = "onnx"
_PLAIN_NAME = "model.onnx"


def model_file(path: Path) -> Path:
    """Return the ONNX file of a folder that has one, and any other path unchanged.

    Links are not resolved, since a hub cache has a model's data and configuration only beside the link.
    """
    models = _models_in(path)
    plain = [model for model in models if model.name == _PLAIN_NAME]
    if len(models) > 1 and not plain:
        names = ", ".join(printable(model.relative_to(path).as_posix()) for model in models)
        raise UsageError(
            f"{path} holds several ONNX models and no {_PLAIN_NAME}: {names}",
            hint="Give the path of one of them. `deploy push` also takes several, and switches them together.",
        )
    return (plain or models or [path])[0]


def default_name(path: Path) -> str:
    """The name of the repository or folder that holds an ONNX model, and otherwise the stem of `path`."""
    if not _models_in(path):
        return path.absolute().stem.strip()
    folder = Path(os.path.abspath(path))  # noqa: PTH100  A linked folder goes by the name of the link.
    if folder.name == _SUBFOLDER:
        folder = folder.parent
    repository = folder.parent.parent.name
    if folder.parent.name == "snapshots" and repository.startswith("models--"):
        return repository.rpartition("--")[2]
    return folder.name.strip()


def _models_in(path: Path) -> list[Path]:
    """A Paddle folder has none: an ONNX file there was made from the Paddle model, and may be out of date."""
    if not path.is_dir():
        return []
    files = (file for folder in (path, path / _SUBFOLDER) for file in sorted(folder.glob("*.onnx")))
    models = [file for file in files if not file.name.startswith(".") and not file.is_dir()]
    return [] if models and programs_in(path) else models
