"""Polls one subscription's tag, and decides whether to deploy the release that it holds."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Optional

from edgehaul_agent.follower.dependencies import FollowerDependencies
from edgehaul_agent.follower.fetcher import TRANSIENT, Fetcher
from edgehaul_agent.follower.schedule import next_delay_s
from edgehaul_agent.follower.state import SubscriptionState
from edgehaul_agent.follower.subscription_store import PollResult, Taken
from edgehaul_core import errors
from edgehaul_core.errors import CancelledError, EdgehaulError, as_expected
from edgehaul_core.messages import FAILED, REFUSED, UNREACHABLE, WAITING
from edgehaul_core.registry.address import OciReference
from edgehaul_core.registry.artifact import WrongBytesError, edition_of
from edgehaul_core.registry.client import Repository, digest_of
from edgehaul_core.registry.edition import Edition

_EMPTY = PollResult(WAITING, "the tag holds no release")
_SETBACKS = {errors.UnreachableError: UNREACHABLE, errors.AccessDeniedError: REFUSED, errors.ConflictError: WAITING}


class Poller:
    """Processes each digest of the tag once. Only a setback, a failure that is not the release's fault, is retried."""

    def __init__(
        self,
        subscription_state: SubscriptionState,
        dependencies: FollowerDependencies,
        pin: Callable[[SubscriptionState, str], None],
    ) -> None:
        self._subscription_state = subscription_state
        self._dependencies = dependencies
        self._pin = pin

    def run(self, delay_s: float) -> None:
        """Poll until the subscription ends. The connection and its token are reused until an error occurs."""
        subscription, failures = self._subscription_state.subscription, 0
        repository: Optional[Repository] = None
        with ExitStack() as connection:
            while not self._subscription_state.ended.wait(delay_s):
                try:
                    repository = repository or connection.enter_context(
                        Repository(OciReference.parse(subscription.address), subscription.login)
                    )
                    setback = self._poll(repository)
                except CancelledError:
                    setback = None
                except Exception as failure:  # noqa: BLE001  Nothing would restart this thread.
                    error = as_expected(failure)
                    setback = PollResult(_SETBACKS.get(type(error), FAILED), str(error))
                    connection.close()
                    repository = None
                self._subscription_state.poll_ended(setback)
                failures = failures + 1 if setback else 0
                delay_s = next_delay_s(subscription.interval_s, failures)

    def _poll(self, repository: Repository) -> Optional[PollResult]:
        """Poll once. A setback is either returned or raised."""
        subscription_state = self._subscription_state
        if (
            subscription_state.progress.hold
            and subscription_state.progress.model not in self._dependencies.catalog.models()
        ):
            subscription_state.note(holds=(), digest=None)  # The manually changed model no longer exists.
        try:
            digest = repository.tag_digest()
            subscription_state.answered()
            if digest is None:
                subscription_state.note(digest=None, verdict=_EMPTY)
            elif digest != subscription_state.progress.digest:
                return self._deal_with(repository)
            return None
        finally:
            self._repair(repository)  # Also during an outage: if only the catalog was lost, the files are still here.

    def _deal_with(self, repository: Repository) -> Optional[PollResult]:
        """Process the tag's manifest.

        The result is recorded under the digest of the bytes received, which may differ from the digest that the `HEAD`
        request returned.
        """
        manifest = repository.manifest()
        if manifest is None:
            return _EMPTY
        digest = digest_of(manifest)
        try:
            edition = edition_of(manifest, repository, self._subscription_state.subscription.keys)
            self._require_successor(edition)
        except WrongBytesError as error:
            return PollResult(REFUSED, str(error))
        except (errors.SignatureError, errors.UnsupportedModelError, errors.VersionMismatchError) as error:
            self._conclude(digest, PollResult(REFUSED, str(error)))
            return None
        try:
            self._pin(self._subscription_state, edition.name)
        except errors.ConflictError as error:
            return PollResult(REFUSED, str(error))
        self._conclude(digest, self._take(repository, edition))
        return None

    def _require_successor(self, edition: Edition) -> None:
        progress = self._subscription_state.progress
        if progress.floor is not None and edition.number < progress.floor:
            raise errors.SignatureError(
                f"the tag holds edition {edition.number}, a replay: the device has seen edition {progress.floor}",
                hint="To go back to an older model, publish it again.",
            )
        if progress.model not in (None, edition.name):
            raise errors.UnsupportedModelError(
                f"the tag now holds the model {edition.name!r}, and the device follows it for {progress.model!r}",
                hint="Publish under the earlier name, or run `deploy unfollow` and `deploy follow`.",
            )

    def _take(self, repository: Repository, edition: Edition) -> Optional[PollResult]:
        subscription_state, publication = (
            self._subscription_state,
            edition.publication_for(self._dependencies.identity.device_id),
        )
        with subscription_state.lock:
            subscription_state.date_hold(repository.clock_lead_s)
            selected = publication.number if publication else None
            subscription_state.note(floor=edition.number, selected=selected, digest=None, verdict=None)
            taken, hold = subscription_state.progress.taken, subscription_state.progress.hold
        if publication is None:
            return PollResult(WAITING, f"the release is staged to {edition.percent}% of followers, and not to this one")
        if hold and publication.number <= (hold.after or 0):
            return None
        if not hold and taken and taken.publication == publication.number:
            return None
        try:
            manifest = Fetcher(subscription_state, self._dependencies, hold).serve_first_that_works(
                repository, publication
            )
        except TRANSIENT:
            raise
        except EdgehaulError as error:
            if subscription_state.progress.hold != hold:
                raise CancelledError("update cancelled: the model was changed manually") from error
            return PollResult(FAILED, f"the release of edition {publication.number} was not taken: {error.message}")
        with subscription_state.lock:
            later = tuple(each for each in subscription_state.progress.holds if each != hold)
            subscription_state.note(taken=Taken(publication.number, publication.published_by, manifest), holds=later)
        return None

    def _conclude(self, digest: str, verdict: Optional[PollResult]) -> None:
        self._subscription_state.note(digest=digest, verdict=verdict)
        if verdict:
            self._subscription_state.log(logging.INFO if verdict.state == WAITING else logging.WARNING, verdict.detail)

    def _repair(self, repository: Repository) -> None:
        """Restore a damaged or lost release from its stored, already verified manifest, whatever the tag holds now."""
        subscription_state, taken = self._subscription_state, self._subscription_state.progress.taken
        if taken is None or subscription_state.progress.hold or subscription_state.rollback():
            return
        if not self._is_harmed(taken.manifest.name):
            return
        subscription_state.log(logging.WARNING, "the release is damaged or lost, and is fetched again")
        try:
            Fetcher(subscription_state, self._dependencies).repair(repository, taken.manifest, taken.published_by)
        except TRANSIENT:
            raise
        except EdgehaulError as error:
            subscription_state.note(
                taken=None, verdict=PollResult(FAILED, f"the release could not be repaired: {error.message}")
            )

    def _is_harmed(self, name: str) -> bool:
        self._dependencies.router.damage()  # Makes the scrubber read the files that have changed.
        return name not in self._dependencies.catalog.models() or self._dependencies.router.status(name).damaged
