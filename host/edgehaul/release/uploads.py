"""Sending one model's files to any number of devices."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from edgehaul.client.transfer import delta_bases
from edgehaul.client.transfer.encoder import Encoder
from edgehaul.client.transfer.stream import UploadStream
from edgehaul.release.build_cache import BuildCache
from edgehaul.release.bundle import ReleaseBundle
from edgehaul.state.home import Home
from edgehaul_core.manifest import File


class Uploads:
    """With `for_many`, each piece is encoded once and kept for the other devices."""

    def __init__(self, cache: BuildCache, home: Home, bwlimit_bytes_per_s: float | None, *, for_many: bool) -> None:
        self._cache = cache
        self._home = home
        self._bwlimit_bytes_per_s = bwlimit_bytes_per_s
        spool = cache.folder / "spool"
        self._encoder = Encoder(cache.resources.enter_context(spool.open("w+b", buffering=0)) if for_many else None)

    def stream(self, files: Mapping[File, Path]) -> UploadStream:
        return UploadStream(files, bwlimit_bytes_per_s=self._bwlimit_bytes_per_s, encoder=self._encoder)

    def keep_as_base(self, bundle: ReleaseBundle) -> None:
        """Keep the model on the host, so that the next version can travel as its difference from this one."""
        self._cache.once(
            ("base", bundle.model.main), lambda: delta_bases.keep(self._home, bundle.manifest, bundle.files), retry=True
        )
