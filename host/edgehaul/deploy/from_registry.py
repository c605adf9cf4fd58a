"""Releases that were built before, and come from a registry."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from edgehaul.common.choices import backend_named
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler import CompileOptions
from edgehaul.compiler.ascend.atc import Chip
from edgehaul.compiler.targets import TARGETS, Target
from edgehaul.registry import signing
from edgehaul.registry.docker_credentials import login_for
from edgehaul.registry.download import download
from edgehaul.registry.tags import require_edition
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.bundle import ReleaseBundle
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.options import PushOptions
from edgehaul.state.home import Home
from edgehaul_core.errors import UnsupportedModelError, UsageError
from edgehaul_core.formats import read_header
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.registry.address import OciReference
from edgehaul_core.registry.client import Repository
from edgehaul_core.registry.variant_selection import variants_for


class RegistryRelease(ReleaseBuilder):
    """The tag's latest publication, verified as it is opened. Each file is downloaded once, when it is first needed."""

    def __init__(self, address: str, options: PushOptions, home: Home, *, for_many: bool = False) -> None:
        if flags := ", ".join(options.flags_that_change_a_release()):
            raise UsageError(
                f"a published release is signed, so {flags} cannot change it", hint="Tell `deploy publish`."
            )
        self._address = place = OciReference.parse(address)
        access = options.registry
        trusted = signing.read_public_keys(access.keys) or [signing.public_key(home)]
        login = login_for(place, plain_http=access.plain_http, registry_ca=access.registry_ca)
        with Repository(place, login) as repository:
            self._edition = require_edition(repository, trusted)
        self._variants = self._edition.latest.variants
        # A target's second variant is the fallback of --prefer-int8.
        compiling = CompileOptions(
            prefer_int8=len({variant.target for variant in self._variants}) < len(self._variants)
        )
        super().__init__(address, replace(options, name=self._edition.name, compile=compiling), home, for_many=for_many)
        self._repository = self.work.resources.enter_context(Repository(place, login))

    @property
    def compiles(self) -> bool:
        return False

    def tuning_metadata(self) -> None:
        """What tuning found is in the manifest already."""

    def source_file(self) -> File:
        return self._variants[0].manifest.source

    def identity(self, backend: str, soc: str | None = None) -> str:
        same = (variant for variant in self._variants if variant.manifest.backend == backend)
        return next(same, self._variants[0]).manifest.identity

    def admits_files(self, manifest: Manifest) -> bool:
        return any(variant.manifest.files == manifest.files for variant in self._variants)

    def published_targets(self, backend: str, machine: str) -> list[str]:
        chosen = self.options.backend and backend_named(self.options.backend)
        suited = variants_for(self._edition.latest, chosen or backend, machine)
        names = [v.target for v in suited if v.target in TARGETS and chosen in (None, v.manifest.backend)]
        if not names:
            offered = ", ".join(dict.fromkeys(variant.target for variant in self._variants))
            raise UnsupportedModelError(
                f"{self._address} has variants for {offered}, and none for {chosen or backend} on {machine}",
                hint="Publish it with a --target for this device.",
            )
        return list(dict.fromkeys(names))

    def published_manifest(self, target: Target) -> Manifest:
        return self._manifests(target)[0]

    def build(
        self,
        target: Target,
        simulated: bool,
        on_progress: OnProgress,
        *,
        int8_fault: str = "",
        chip: Chip | None = None,
        offered: Collection[str] = (),
    ) -> ReleaseBundle:
        manifests = self._manifests(target)
        manifest = manifests[-1 if int8_fault else 0]
        total_bytes, done_bytes, files = sum(file.size_bytes for file in manifest.files), 0, {}
        for file in manifest.files:
            fetching = partial(self._download, file, on_progress, done_bytes, total_bytes)
            files[file] = self.work.once(("blob", file.digest), fetching)
            done_bytes += file.size_bytes
        files = self.work.once(("laid out", manifest.files), partial(self._lay_out, files))
        main = next(file for file in files if file.path == manifest.model)
        model = ModelFiles(read_header(files[main]), main, {file: files[file] for file in manifest.model_files})
        percent = self._edition.percent
        staged = (f"this is the tag's latest release, which {percent}% of its followers run",) * (percent < 100)
        return ReleaseBundle(manifest, files, model, manifest is not manifests[-1], staged)

    def _manifests(self, target: Target) -> list[Manifest]:
        return [variant.manifest for variant in self._variants if variant.target == target.name]

    def _download(self, file: File, on_progress: OnProgress, done_bytes: int, total_bytes: int) -> Path:
        def tell(size_bytes: int) -> None:
            on_progress(Progress("downloading", done_bytes + size_bytes, total_bytes))

        download(self._repository, file, path := self.work.folder / file.digest, tell)
        return path

    def _lay_out(self, blobs: dict[File, Path]) -> dict[File, Path]:
        """A model finds its weights by their paths."""
        folder = self.work.new_folder()
        for file, blob in blobs.items():
            (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
            (folder / file.path).hardlink_to(blob)
        return {file: folder / file.path for file in blobs}
