"""One subscription's polls: what the tag holds, and whether to take it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Optional

from edgehaul_agent.follower.dependencies import Means
from edgehaul_agent.follower.fetcher import PASSING, Fetcher
from edgehaul_agent.follower.schedule import next_delay_s
from edgehaul_agent.follower.state import Track
from edgehaul_agent.follower.subscription_store import Taken, Verdict
from edgehaul_core import errors
from edgehaul_core.errors import CancelledError, EdgehaulError, as_expected
from edgehaul_core.messages import FAILED, REFUSED, UNREACHABLE, WAITING
from edgehaul_core.registry.address import Address
from edgehaul_core.registry.artifact import WrongBytesError, edition_of
from edgehaul_core.registry.client import Repository, digest_of
from edgehaul_core.registry.edition import Edition

_EMPTY = Verdict(WAITING, "the tag holds no release")
_SETBACKS = {errors.UnreachableError: UNREACHABLE, errors.AccessDeniedError: REFUSED, errors.ConflictError: WAITING}


class Poller:
    """What a tag points to is dealt with once. Only a setback, which is not the release's fault, is tried again."""

    def __init__(self, track: Track, means: Means, pin: Callable[[Track, str], None]) -> None:
        self._track = track
        self._means = means
        self._pin = pin

    def run(self, delay_s: float) -> None:
        """Until the subscription ends. One connection, and its token, serve for as long as nothing goes wrong."""
        subscription, failures = self._track.subscription, 0
        repository: Optional[Repository] = None
        with ExitStack() as connection:
            while not self._track.ended.wait(delay_s):
                try:
                    repository = repository or connection.enter_context(
                        Repository(Address.parse(subscription.address), subscription.login)
                    )
                    setback = self._poll(repository)
                except CancelledError:
                    setback = None
                except Exception as failure:  # noqa: BLE001  Nobody may be there to start this thread again.
                    error = as_expected(failure)
                    setback = Verdict(_SETBACKS.get(type(error), FAILED), str(error))
                    connection.close()
                    repository = None
                self._track.poll_ended(setback)
                failures = failures + 1 if setback else 0
                delay_s = next_delay_s(subscription.interval_s, failures)

    def _poll(self, repository: Repository) -> Optional[Verdict]:
        """Returns or raises a setback."""
        track = self._track
        if track.progress.hold and track.progress.model not in self._means.catalog.models():
            track.note(holds=(), digest=None)  # What was held is lost.
        try:
            digest = repository.tag_digest()
            track.answered()
            if digest is None:
                track.note(digest=None, verdict=_EMPTY)
            elif digest != track.progress.digest:
                return self._deal_with(repository)
            return None
        finally:
            self._repair(repository)  # Even in an outage: the files of a lost catalog are still here.

    def _deal_with(self, repository: Repository) -> Optional[Verdict]:
        """A verdict is on the bytes that came, which need not be those that the `HEAD` announced."""
        manifest = repository.manifest()
        if manifest is None:
            return _EMPTY
        digest = digest_of(manifest)
        try:
            edition = edition_of(manifest, repository, self._track.subscription.keys)
            self._require_successor(edition)
        except WrongBytesError as error:
            return Verdict(REFUSED, str(error))
        except (errors.SignatureError, errors.UnsupportedModelError, errors.VersionMismatchError) as error:
            self._conclude(digest, Verdict(REFUSED, str(error)))
            return None
        try:
            self._pin(self._track, edition.name)
        except errors.ConflictError as error:
            return Verdict(REFUSED, str(error))
        self._conclude(digest, self._take(repository, edition))
        return None

    def _require_successor(self, edition: Edition) -> None:
        progress = self._track.progress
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

    def _take(self, repository: Repository, edition: Edition) -> Optional[Verdict]:
        track, publication = self._track, edition.publication_for(self._means.identity.device_id)
        with track.lock:
            track.date_hold(repository.clock_lead_s)
            selected = publication.number if publication else None
            track.note(floor=edition.number, selected=selected, digest=None, verdict=None)
            taken, hold = track.progress.taken, track.progress.hold
        if publication is None:
            return Verdict(WAITING, f"the release is staged to {edition.percent}% of followers, and not to this one")
        if hold and publication.number <= (hold.after or 0):
            return None
        if not hold and taken and taken.publication == publication.number:
            return None
        try:
            manifest = Fetcher(track, self._means, hold).serve_first_that_works(repository, publication)
        except PASSING:
            raise
        except EdgehaulError as error:
            if track.progress.hold != hold:
                raise CancelledError("a change by hand came between") from error
            return Verdict(FAILED, f"the release of edition {publication.number} was not taken: {error.message}")
        with track.lock:
            later = tuple(each for each in track.progress.holds if each != hold)
            track.note(taken=Taken(publication.number, publication.published_by, manifest), holds=later)
        return None

    def _conclude(self, digest: str, verdict: Optional[Verdict]) -> None:
        self._track.note(digest=digest, verdict=verdict)
        if verdict:
            self._track.log(logging.INFO if verdict.state == WAITING else logging.WARNING, verdict.detail)

    def _repair(self, repository: Repository) -> None:
        """The manifest was verified when it was taken, so this works whatever the tag holds now."""
        track, taken = self._track, self._track.progress.taken
        if taken is None or track.progress.hold or not self._is_harmed(taken.manifest.name):
            return
        track.log(logging.WARNING, "the release is damaged or lost, and is fetched again")
        try:
            Fetcher(track, self._means).repair(repository, taken.manifest, taken.published_by)
        except PASSING:
            raise
        except EdgehaulError as error:
            track.note(taken=None, verdict=Verdict(FAILED, f"the release could not be repaired: {error.message}"))

    def _is_harmed(self, name: str) -> bool:
        self._means.roster.damage()  # Has the scrubber read what has changed.
        return name not in self._means.catalog.models() or self._means.roster.status(name).damaged
