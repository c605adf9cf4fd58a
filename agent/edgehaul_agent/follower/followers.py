"""Everything that a device follows, and how that bears on changes by hand."""

from __future__ import annotations

import logging
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Optional

from edgehaul_agent.follower.dependencies import Means
from edgehaul_agent.follower.manual_overrides import edition_now
from edgehaul_agent.follower.schedule import first_delay_s
from edgehaul_agent.follower.state import Track
from edgehaul_agent.follower.subscription_store import Entry, Ledger, Progress, Verdict
from edgehaul_core.errors import ConfigError, ConflictError, StorageError
from edgehaul_core.messages import FAILED, UNREACHABLE, Following
from edgehaul_core.registry.subscription import Subscription

log = logging.getLogger(__name__)


class Followers:
    """Takes up the stored subscriptions as it is made. Each has a thread, for which nobody ever waits."""

    def __init__(self, means: Means) -> None:
        self._means = means
        self._lock = threading.RLock()
        self._ledger = Ledger(means.store, means.catalog.report)
        self._unsaved: Optional[str] = None
        self._tracks = {entry.subscription.address: self._track(entry) for entry in self._ledger.read()}
        for track in self._tracks.values():
            self._start(track, first_delay_s(track.subscription.interval_s))

    def follow(self, subscription: Subscription) -> Following:
        """Following an address again ends a hold and forgets a failure. The model and the replay floor stay."""
        _require_libraries()
        with self._lock:
            earlier = self._tracks.get(subscription.address)
            kept = earlier.progress if earlier else Progress()
            track = self._track(Entry(subscription, replace(kept, digest=None, verdict=None, taken=None, holds=())))
            self._replace({**self._tracks, subscription.address: track})
            track.log(logging.INFO, f"every {subscription.interval_s:g} s")
            self._start(track, 0)
            return track.status()

    def unfollow(self, addresses: Collection[str]) -> None:
        with self._lock:
            self._replace({address: track for address, track in self._tracks.items() if address not in addresses})
        for address in addresses:
            log.info("no longer following %s", address)

    def stop(self) -> None:
        with self._lock:
            for track in self._tracks.values():
                track.ended.set()

    def statuses(self) -> tuple[Following, ...]:
        return tuple(track.status() for _, track in sorted(self._tracks.items()))

    def faults(self) -> list[str]:
        with self._lock:
            if self._unsaved:
                self._save()
            faults = [fault for track in self._tracks.values() for fault in track.faults()]
            return [*faults, *filter(None, [self._unsaved])]

    @contextmanager
    def committing_by_hand(self, name: str) -> Iterator[None]:
        """Around the catalog's write, so that no kill leaves a change by hand without its hold."""
        with ExitStack() as undo:
            with self._lock:
                for track in self._concerned(name):
                    undo.callback(track.note, holds=track.progress.holds, digest=None)
                    track.begin_hold(name)
            yield
            undo.pop_all()

    def changed_by_hand(self, name: str) -> tuple[str, ...]:
        """Hold the change, unless it leaves the followed release serving. Returns warnings for whoever made it."""
        with self._lock:
            tracks = self._concerned(name)
            for track in tracks:
                if self._serves_followed(track, name):
                    track.note(holds=())
                    return ()
                track.begin_hold(name)
        # Before the change is answered, so that whatever its maker publishes next counts as later.
        for track in tracks:
            away = track.setback and track.setback.state == UNREACHABLE
            if not away and (edition := edition_now(track.subscription)) is not None:
                track.place_hold(name, edition)
        if owner := self._owner(name):
            owner.log(logging.INFO, "a change by hand holds")
            return tuple(filter(None, [owner.hold()]))
        return ()

    def require_unfollowed(self, name: str) -> None:
        if track := self._owner(name):
            address = track.subscription.address
            raise ConflictError(
                f"{name!r} follows {address}, and would come back", hint=f"Run `deploy unfollow {address}` first."
            )

    def pin(self, track: Track, name: str) -> None:
        """Give the model's name to `track`, or raise ConflictError if another subscription has it."""
        with self._lock:
            if (owner := self._owner(name)) and owner.subscription.address != track.subscription.address:
                raise ConflictError(
                    f"{name!r} follows {owner.subscription.address} already",
                    hint="End one of the two with `deploy unfollow`.",
                )
            track.note(model=name, holds=tuple(hold for hold in track.progress.holds if hold.model == name))

    def _concerned(self, name: str) -> list[Track]:
        """A subscription that has seen no release yet may turn out to be for any model."""
        owner = self._owner(name)
        return [owner] if owner else [track for track in self._tracks.values() if track.progress.model is None]

    def _serves_followed(self, track: Track, name: str) -> bool:
        taken, supervisor = track.progress.taken, self._means.roster.get(name)
        if not (taken and supervisor and taken.publication == track.progress.selected):
            return False
        serving = supervisor.release.manifest
        return (serving.identity, serving.files) == (taken.manifest.identity, taken.manifest.files)

    def _owner(self, name: str) -> Optional[Track]:
        return next((track for track in self._tracks.values() if track.progress.model == name), None)

    def _track(self, entry: Entry) -> Track:
        return Track(entry, self._lock, self._save)

    def _replace(self, tracks: dict[str, Track]) -> None:
        """Nothing changes if it cannot be saved."""
        self._write(tracks)
        for track in set(self._tracks.values()) - set(tracks.values()):
            track.ended.set()
        self._tracks = tracks

    def _save(self) -> None:
        """On a full disk, progress counts all the same, and is saved later."""
        try:
            self._write(self._tracks)
        except StorageError as error:
            self._unsaved = error.message

    def _write(self, tracks: dict[str, Track]) -> None:
        self._ledger.write([Entry(track.subscription, track.progress) for track in tracks.values()])
        self._unsaved = None

    def _start(self, track: Track, delay_s: float) -> None:
        def run() -> None:
            try:
                _require_libraries()
            except ConfigError as error:
                track.poll_ended(Verdict(FAILED, str(error)))
                return
            from edgehaul_agent.follower.poller import Poller

            Poller(track, self._means, self.pin).run(delay_s)

        threading.Thread(target=run, name="follower", daemon=True).start()


def _require_libraries() -> None:
    try:
        for module in ("cryptography", "edgehaul_core.registry.client", "edgehaul_core.registry.artifact"):
            import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"following a registry needs the oras and cryptography packages on the device: {error}",
            hint="Run `deploy agent install`. Where that has no wheels to bring, install python3-cryptography, "
            "and oras with pip, for the agent's Python.",
        ) from error
