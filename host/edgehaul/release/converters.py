"""Converters, for back ends whose runtime reads a format of its own that runs on any chip.

Up to the conversion, such a back end takes ONNX: the compiler, the reference and the tuner never see its format.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Protocol

from edgehaul.compiler.cache import Cache, key_of
from edgehaul.release.model_files import ModelFiles
from edgehaul.state import caches
from edgehaul.state.home import Home
from edgehaul_core.backend_specs import BACKENDS, BUILT_IN
from edgehaul_core.errors import BackendError
from edgehaul_core.files import sha256_of
from edgehaul_core.formats import ModelHeader
from edgehaul_core.tensors import Tensors


class Converter(Protocol):
    @property
    def revision(self) -> str:
        """Changes whenever the same ONNX file may convert to other bytes."""

    def convert(self, source: Path, output: Path, home: Home) -> None:
        """Write a model with the names, types and shapes of the ONNX `source`, which alone decides the result.

        If the model does not convert, raise one of `edgehaul_core.fallback.UNSUITED` with the cause.
        """

    def answers(self, model: Path, samples: Sequence[Tensors], home: Home) -> list[Tensors]:
        """Run a converted model on the host."""


def converter_of(backend: str | None) -> Converter | None:
    name = BACKENDS[backend].converter if backend else None
    try:
        return resolve_name(name) if name else None
    except (ImportError, AttributeError) as error:
        raise BackendError(
            f"the converter of the {backend} back end cannot be loaded: {error}",
            hint="Upgrade or uninstall the plug-in that names it.",
        ) from error


def converts(header: ModelHeader, backend: str) -> bool:
    """Whether the model is converted on its way to that back end."""
    return header.format == "onnx" and BACKENDS[backend].converter is not None


def converted_suffixes() -> dict[str, str]:
    """The back end for each file name suffix that a converter writes."""
    return {f".{spec.formats[0]}": spec.name for spec in BUILT_IN.values() if spec.converter}


def converted(model: ModelFiles, backend: str, folder: Path, home: Home) -> ModelFiles:
    """The model as `backend` loads it: `model` itself, unless it is ONNX and the back end has a converter.

    The result lies in `folder`, under a name that depends on its source. Raises as `Converter.convert` does.
    """
    converter = converter_of(backend) if converts(model.header, backend) else None
    if converter is None:
        return model
    key = key_of([backend, converter.revision, sorted((file.path, file.digest) for file in model.files)])
    output, cache = folder / f"{key[:16]}.{BACKENDS[backend].formats[0]}", Cache.of(home)
    if not (cache and _fetch(cache.folder / key, output)):
        converter.convert(model.files[model.main], output, home)
        if cache:
            _store(cache.folder / key, output)
    return ModelFiles.gather(output, "model")


def _fetch(entry: Path, output: Path) -> bool:
    """An entry holds one file, named by its digest. A damaged one counts as a miss."""
    with suppress(OSError, ValueError):
        (file,) = entry.iterdir()
        if sha256_of(shutil.copyfile(file, output)) == file.name:
            os.utime(entry)
            return True
    shutil.rmtree(entry, ignore_errors=True)
    return False


def _store(entry: Path, model: Path) -> None:
    with suppress(OSError), tempfile.TemporaryDirectory(dir=entry.parent, ignore_cleanup_errors=True) as draft:
        shutil.copyfile(model, Path(draft, sha256_of(model)))
        Path(draft).rename(entry)
        caches.trim(entry.parent)
