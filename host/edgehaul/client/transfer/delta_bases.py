"""The host's copies of models that it has pushed. A difference can only be taken from bytes that both sides have."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from edgehaul.client.transfer.weight_matching import WeightIndex
from edgehaul.state import caches
from edgehaul.state.home import Home
from edgehaul_core.manifest import File, Manifest

MIN_BYTES = 64 * 1024
_FOLDER = "pushed"


def keep(home: Home, manifest: Manifest, files: Mapping[File, Path]) -> None:
    """Only ever saves bytes later, so a failure does not count. They are copies, as users overwrite their files."""
    if not MIN_BYTES <= sum(file.size_bytes for file in manifest.model_files) <= caches.MAX_BYTES:
        return
    with suppress(OSError):
        folder = home.folder(_FOLDER)
        for file in manifest.model_files:
            if (folder / file.digest).exists():
                os.utime(folder / file.digest)
                continue
            with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as draft:
                shutil.copyfile(files[file], Path(draft, "file"))
                Path(draft).rename(folder / file.digest)
        caches.trim(folder)


def find(home: Home, manifest: Manifest) -> WeightIndex | None:
    """The release's model, if all its files are here. Their content is still to be verified."""
    model = WeightIndex.of(manifest, {file: home.root / _FOLDER / file.digest / "file" for file in manifest.files})
    return model if all(path.is_file() for path in model.files.values()) else None


def forget(model: WeightIndex) -> None:
    for path in model.files.values():
        shutil.rmtree(path.parent, ignore_errors=True)
