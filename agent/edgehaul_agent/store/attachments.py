"""The files that travel with a release for applications to read, such as a tokenizer."""

from __future__ import annotations

import mmap
from typing import BinaryIO

from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.store.catalog import Catalog
from edgehaul_core.errors import NotFoundError
from edgehaul_core.manifest import MAX_ATTACHMENT_BYTES
from edgehaul_core.suggestions import suggest


class Attachments:
    """`version` is the decimal number of any release that the device keeps, or empty for the active one."""

    def __init__(self, catalog: Catalog, blobs: Blobs) -> None:
        self._catalog = catalog
        self._blobs = blobs

    def open(self, model: str, version: str, name: str) -> BinaryIO:
        """Open the file for reading, once it has matched its digest."""
        history = self._catalog.history(model)
        kept = {str(release.version): release for release in history.releases}
        if (release := kept.get(version) if version else history.active) is None:
            hint = f"It keeps {', '.join(kept)}; the device's `keep_releases` says how many."
            raise NotFoundError(f"the device has no version {version!r:.40} of {model!r}", hint=hint)
        attached = release.manifest.attachments
        if (file := attached.get(name)) is None or file.size_bytes > MAX_ATTACHMENT_BYTES:
            hint = suggest(name, attached) or "Push the model with --attach."
            raise NotFoundError(f"version {release.version} of {model!r} has no attachment {name!r:.200}", hint=hint)
        with self._blobs.holding([file]):
            self._blobs.require([file])
            return self._blobs.path_of(file.digest).open("rb")

    def mapped(self, model: str, version: str, name: str) -> memoryview:
        """The file's content, which takes none of the agent's own memory however slowly it is sent."""
        with self.open(model, version, name) as file:
            return memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if file.read(1) else b"")
