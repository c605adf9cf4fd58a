"""Releases that were built before, and come from a registry."""

from __future__ import annotations

import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

from edgehaul.common.choices import backend_named
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.targets import TARGETS, Target
from edgehaul.registry import signing
from edgehaul.registry.docker_credentials import login_for
from edgehaul.registry.download import download
from edgehaul.registry.tags import require_edition
from edgehaul.release.build_cache import BuildCache
from edgehaul.release.bundle import ReleaseBundle
from edgehaul.release.device_context import DeviceContext, ResolvedTarget
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.options import PushOptions
from edgehaul.release.provider import ReleaseProvider
from edgehaul.release.uploads import Uploads
from edgehaul.state.home import Home
from edgehaul_core.errors import CheckFailedError, UnsupportedModelError, UsageError
from edgehaul_core.fallback import first_that_works
from edgehaul_core.formats import read_header
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.messages import Capabilities
from edgehaul_core.preflight import CheckPolicy, require_suited
from edgehaul_core.registry.address import OciReference
from edgehaul_core.registry.client import Repository
from edgehaul_core.registry.edition import Variant
from edgehaul_core.registry.variant_selection import own_chip_first, variants_for


class RegistryRelease(ReleaseProvider):
    """The tag's latest publication, verified as it is opened. Each file is downloaded once, when it is first needed."""

    def __init__(
        self, address: str, options: PushOptions, home: Home, cache: BuildCache, *, for_many: bool = False
    ) -> None:
        if flags := ", ".join(options.flags_that_change_a_release()):
            raise UsageError(
                f"a published release is signed, so {flags} cannot change it", hint="Tell `deploy publish`."
            )
        self._address, access = OciReference.parse(address), options.registry
        trusted = signing.read_public_keys(access.keys) or [signing.public_key(home)]
        login = login_for(self._address, plain_http=access.plain_http, registry_ca=access.registry_ca)
        self._repository = cache.resources.enter_context(Repository(self._address, login))
        self._edition = require_edition(self._repository, trusted)
        self._variants = self._edition.latest.variants
        self._cache = cache
        self._downloading = threading.Lock()  # A repository has one connection and one token.
        self.name, self.options = self._edition.name, options
        self.uploads = Uploads(cache, home, options.bwlimit_bytes_per_s, for_many=for_many)

    def source_file(self) -> File:
        return self._variants[0].manifest.source

    def identity(self) -> str:
        chosen = (variant for variant in self._variants if variant.manifest.backend == self.options.backend)
        return next(chosen, self._variants[0]).manifest.identity

    def targets_for(self, context: DeviceContext) -> list[str]:
        chosen = self.options.backend and backend_named(self.options.backend)
        backend, machine = chosen or context.backend, context.client.greeting.machine
        suited = variants_for(self._edition.latest, backend, machine)
        names = [v.target for v in suited if v.target in TARGETS and chosen in (None, v.manifest.backend)]
        if not names:
            offered = ", ".join(dict.fromkeys(variant.target for variant in self._variants))
            raise UnsupportedModelError(
                f"{self._address} has variants for {offered}, and none for {backend} on {machine}",
                hint="Publish it with a --target for this device.",
            )
        return list(dict.fromkeys(names))

    def matches(self, context: DeviceContext, manifest: Manifest) -> bool:
        """The signature covers the compiled files, so those must be the same too."""
        published = (variant.manifest for variant in self._variants)
        return any((each.identity, each.files) == (manifest.identity, manifest.files) for each in published)

    def preflight(
        self, context: DeviceContext, target: Target, policy: CheckPolicy, on_progress: OnProgress
    ) -> ResolvedTarget:
        capabilities = context.capabilities(str(target.backend))
        variant = self._variants_for(target, capabilities)[0]
        resolved = ResolvedTarget(target.on(capabilities), capabilities)
        try:
            policy.require(variant.manifest.check)
        except CheckFailedError as error:
            otherwise = "" if policy.required else ", or with --no-check"
            raise CheckFailedError(error.message, hint=f"Publish it with a check{otherwise}.") from error
        return resolved

    def build(self, context: DeviceContext, resolved: ResolvedTarget, on_progress: OnProgress) -> ReleaseBundle:
        preferred, *others = (
            variant.manifest for variant in self._variants_for(resolved.target, resolved.capabilities)
        )
        bundle = self._bundle(preferred, on_progress)
        return replace(bundle, fallback=lambda _: self._bundle(others[0], on_progress)) if others else bundle

    def _variants_for(self, target: Target, capabilities: Capabilities) -> list[Variant]:
        """The target's variants from the first that suits the device. With `--prefer-int8`, float follows int8."""
        offered = [variant for variant in self._variants if variant.target == target.name]
        variants = own_chip_first(offered, lambda _: capabilities.soc)

        def from_variant(variant: Variant) -> list[Variant]:
            require_suited(variant, capabilities)
            return variants[variants.index(variant) :]

        return first_that_works(variants, from_variant, lambda variant: variant.target)[0]

    def _bundle(self, manifest: Manifest, on_progress: OnProgress) -> ReleaseBundle:
        total_bytes, done_bytes, files = sum(file.size_bytes for file in manifest.files), 0, {}
        for file in manifest.files:
            fetching = partial(self._download, file, on_progress, done_bytes, total_bytes)
            files[file] = self._cache.once(("blob", file.digest), fetching)
            done_bytes += file.size_bytes
        files = self._cache.once(("laid out", manifest.files), partial(self._lay_out, files))
        main = next(file for file in files if file.path == manifest.model)
        model = ModelFiles(read_header(files[main]), main, {file: files[file] for file in manifest.model_files})
        percent = self._edition.percent
        staged = (f"this is the tag's latest release, which {percent}% of its followers run",) if percent < 100 else ()
        return ReleaseBundle(manifest, files, model, staged)

    def _download(self, file: File, on_progress: OnProgress, done_bytes: int, total_bytes: int) -> Path:
        def on_bytes(size_bytes: int) -> None:
            on_progress(Progress("downloading", done_bytes + size_bytes, total_bytes))

        with self._downloading:
            download(self._repository, file, path := self._cache.folder / file.digest, on_bytes)
        return path

    def _lay_out(self, blobs: dict[File, Path]) -> dict[File, Path]:
        """A model finds its weights by their paths."""
        folder = self._cache.new_folder()
        for file, blob in blobs.items():
            (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
            (folder / file.path).hardlink_to(blob)
        return {file: folder / file.path for file in blobs}
