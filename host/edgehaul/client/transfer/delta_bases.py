"""The host's copies of models that it has pushed. A delta can only be computed from data that both sides have."""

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
    """Keep a copy of the model, since users overwrite their files. A failure only costs bandwidth, so it is ignored."""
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
    """Return the release's model if all its files are cached. Their content has not been verified yet."""
    model = WeightIndex.of(manifest, {file: home.root / _FOLDER / file.digest / "file" for file in manifest.files})
    return model if all(path.is_file() for path in model.files.values()) else None


def forget(model: WeightIndex) -> None:
    for path in model.files.values():
        shutil.rmtree(path.parent, ignore_errors=True)
