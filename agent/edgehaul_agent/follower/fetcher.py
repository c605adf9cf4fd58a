"""Deploys a verified publication: chooses a variant, downloads the missing files, and activates it."""

from __future__ import annotations

import logging
import platform
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Optional

from edgehaul_agent.follower.dependencies import FollowerDependencies
from edgehaul_agent.follower.state import SubscriptionState
from edgehaul_agent.follower.subscription_store import Hold
from edgehaul_agent.store.intake import IncomingFile, Intake
from edgehaul_core import errors
from edgehaul_core.errors import CancelledError, DamagedFileError, EdgehaulError, UnsupportedModelError
from edgehaul_core.fallback import UNSUITED, first_that_works
from edgehaul_core.files import format_size
from edgehaul_core.live import SwitchPolicy
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import Capabilities, PushedModel
from edgehaul_core.preflight import chip_warning, require_suited
from edgehaul_core.registry.client import Repository
from edgehaul_core.registry.edition import Publication, Variant
from edgehaul_core.registry.variant_selection import own_chip_first, variants_for

TRANSIENT = (
    errors.UnreachableError,
    errors.AccessDeniedError,
    errors.NotFoundError,
    errors.StorageError,
    errors.ConflictError,
    errors.CancelledError,
)
"""Failures that can clear up with no new release: an outage, a lagging mirror, a full disk, a rollout's claim."""


class Fetcher:
    """Downloads and activates one update. `hold` is the hold that this update ends, if there is one.

    Raises CancelledError if the subscription ends or the model is changed manually in the meantime.
    """

    def __init__(
        self, subscription_state: SubscriptionState, dependencies: FollowerDependencies, hold: Optional[Hold] = None
    ) -> None:
        self._hold = hold
        self._subscription_state = subscription_state
        self._dependencies = dependencies
        self._subscription = subscription_state.subscription
        self._probed: dict[str, Capabilities] = {}
        self._policy: Optional[SwitchPolicy] = None

    def serve_first_that_works(self, repository: Repository, publication: Publication) -> Manifest:
        """Try the variants in order, as a push tries its targets, and serve the first that works on this device."""
        self._policy = publication.policy
        variants = variants_for(publication, self._subscription.backend, platform.machine())
        if not variants:
            targets = ", ".join(variant.target for variant in publication.variants)
            device = f"{platform.machine()} with the {self._subscription.backend} back end"
            raise UnsupportedModelError(f"it is for {targets}, and the device is {device}")

        def serve(variant: Variant) -> Manifest:
            self._preflight(variant)
            self._serve(repository, variant.manifest, publication.published_by)
            return variant.manifest

        variants = own_chip_first(variants, self._chip_of)
        return first_that_works(variants, serve, lambda variant: variant.target, name_last=True)[0]

    def repair(self, repository: Repository, manifest: Manifest, published_by: str) -> None:
        # The manager must see the damage, so that it replaces a worker that may have mapped the file.
        with suppress(DamagedFileError):
            return self._activate(manifest, published_by)
        return self._serve(repository, manifest, published_by)

    def _preflight(self, variant: Variant) -> None:
        """Reject a variant that cannot run here before downloading it. The worker checks the release again later."""
        if {file.digest for file in variant.manifest.files} <= self._dependencies.catalog.digests():
            return
        capabilities = self._capabilities(variant.manifest.backend)
        require_suited(variant, capabilities)
        if warning := chip_warning(variant.soc, capabilities):
            self._subscription_state.log(logging.WARNING, warning)

    def _chip_of(self, backend: str) -> Optional[str]:
        with suppress(*UNSUITED):  # The variant's own preflight reports why.
            return self._capabilities(backend).soc
        return None

    def _capabilities(self, backend: str) -> Capabilities:
        if backend not in self._probed:
            self._subscription_state.activity = f"probing the {backend} back end"
            self._probed[backend] = self._dependencies.manager.probe(
                backend, self._subscription.settings, self._keep_going
            )
        return self._probed[backend]

    def _serve(self, repository: Repository, manifest: Manifest, published_by: str) -> None:
        with Intake(self._dependencies.blobs, manifest.name, manifest.files) as intake:
            with intake.drafts() as drafts:
                for draft in drafts:
                    self._download(repository, draft, lambda: sum(each.left_bytes for each in drafts))
            try:
                self._activate(manifest, published_by)
            except EdgehaulError as error:
                if not isinstance(error, TRANSIENT):
                    intake.conclude()
                raise
            intake.conclude()

    def _activate(self, manifest: Manifest, published_by: str) -> None:
        self._subscription_state.activity = "loading and checking"
        origin = f"{published_by}, from {self._subscription.address}"
        self._dependencies.manager.activate(
            [PushedModel(manifest, policy=self._policy)],
            self._subscription.settings,
            origin,
            self._keep_going,
            manual=False,
        )

    def _download(self, repository: Repository, draft: IncomingFile, left_bytes: Callable[[], int]) -> None:
        # Bytes kept from an earlier transfer were never synced and may be corrupt. A wrong digest is therefore the
        # registry's fault only after a download from the start.
        if draft.kept_bytes:
            with suppress(DamagedFileError):
                return self._stream(repository, draft, draft.kept_bytes, left_bytes)
        return self._stream(repository, draft, 0, left_bytes)

    def _stream(self, repository: Repository, draft: IncomingFile, offset: int, left_bytes: Callable[[], int]) -> None:
        if offset == draft.file.size_bytes:
            with draft.writing(resume=True):
                return
        self._go_on(left_bytes())
        with ExitStack() as undo:
            try:
                resumed, chunks = undo.enter_context(repository.blob(draft.file.digest, offset))
            except TRANSIENT:
                raise
            except EdgehaulError as error:  # An unexpected response, as from a proxy, is not the release's fault.
                raise errors.UnreachableError(error.message) from error
            write = undo.enter_context(draft.writing(resume=resumed and offset > 0))
            lacking_bytes = draft.file.size_bytes - offset * resumed
            for chunk in chunks:
                write(chunk)
                lacking_bytes -= len(chunk)
                self._subscription_state.answered()
                self._go_on(left_bytes())
            if lacking_bytes:
                raise errors.UnreachableError(f"the download of {draft.file.path} broke off")

    def _go_on(self, left_bytes: int) -> None:
        if not self._keep_going():
            raise CancelledError("the download was cancelled")
        self._subscription_state.activity = f"downloading, with {format_size(left_bytes)} to go"

    def _keep_going(self) -> bool:
        return not self._subscription_state.ended.is_set() and self._subscription_state.progress.hold == self._hold
