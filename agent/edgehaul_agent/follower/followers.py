"""All the subscriptions of a device, and how manual changes to models affect them."""

from __future__ import annotations

import logging
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Optional

from edgehaul_agent.follower.dependencies import FollowerDependencies
from edgehaul_agent.follower.manual_overrides import edition_now
from edgehaul_agent.follower.schedule import first_delay_s
from edgehaul_agent.follower.state import SubscriptionState
from edgehaul_agent.follower.subscription_store import Entry, PollResult, SubscriptionProgress, SubscriptionStore
from edgehaul_core.errors import ConfigError, ConflictError, StorageError
from edgehaul_core.messages import FAILED, REFUSED, UNREACHABLE, Following
from edgehaul_core.registry.subscription import Subscription

log = logging.getLogger(__name__)


class Followers:
    """Resumes the stored subscriptions when it is constructed. Each runs in its own thread, which is never joined."""

    def __init__(self, dependencies: FollowerDependencies) -> None:
        self._dependencies = dependencies
        self._lock = threading.RLock()
        self._subscriptions = SubscriptionStore(dependencies.store, dependencies.catalog.report)
        self._unsaved: Optional[str] = None
        self._subscription_states = {
            entry.subscription.address: self._subscription_state(_resumed(entry))
            for entry in self._subscriptions.read()
        }
        for subscription_state in self._subscription_states.values():
            self._start(subscription_state, first_delay_s(subscription_state.subscription.interval_s))

    def follow(self, subscription: Subscription) -> Following:
        """Start following an address.

        Following the same address again ends a hold and clears a failure, but keeps the model's name and the highest
        edition seen, which protects against replays.
        """
        _require_libraries()
        with self._lock:
            earlier = self._subscription_states.get(subscription.address)
            kept = earlier.progress if earlier else SubscriptionProgress()
            subscription_state = self._subscription_state(
                Entry(subscription, replace(kept, digest=None, verdict=None, taken=None, holds=()))
            )
            self._replace({**self._subscription_states, subscription.address: subscription_state})
            subscription_state.log(logging.INFO, f"every {subscription.interval_s:g} s")
            self._start(subscription_state, 0)
            return subscription_state.status()

    def unfollow(self, addresses: Collection[str]) -> None:
        with self._lock:
            self._replace(
                {
                    address: subscription_state
                    for address, subscription_state in self._subscription_states.items()
                    if address not in addresses
                }
            )
        for address in addresses:
            log.info("no longer following %s", address)

    def stop(self) -> None:
        with self._lock:
            for subscription_state in self._subscription_states.values():
                subscription_state.ended.set()

    def statuses(self) -> tuple[Following, ...]:
        return tuple(subscription_state.status() for _, subscription_state in sorted(self._subscription_states.items()))

    def faults(self) -> list[str]:
        with self._lock:
            if self._unsaved:
                self._save()
            faults = [
                fault
                for subscription_state in self._subscription_states.values()
                for fault in subscription_state.faults()
            ]
            return [*faults, *filter(None, [self._unsaved])]

    @contextmanager
    def committing_manual_change(self, name: str) -> Iterator[None]:
        """Record a hold before the block writes the catalog, and withdraw the hold if the block fails.

        In this order, a crash cannot leave a manual change without its hold.
        """
        with ExitStack() as undo:
            with self._lock:
                for subscription_state in self._concerned(name):
                    undo.callback(subscription_state.note, holds=subscription_state.progress.holds, digest=None)
                    subscription_state.begin_hold(name)
            yield
            undo.pop_all()

    def on_manual_change(self, name: str) -> tuple[str, ...]:
        """Pause updates after a manual change, unless the followed release still serves. Return warnings."""
        with self._lock:
            subscription_states = self._concerned(name)
            for subscription_state in subscription_states:
                if self._serves_followed(subscription_state, name):
                    subscription_state.note(holds=())
                    return ()
                subscription_state.begin_hold(name)
        # Read the tag before responding, so that anything the user publishes next counts as later than the change.
        for subscription_state in subscription_states:
            away = subscription_state.setback and subscription_state.setback.state == UNREACHABLE
            if not away and (edition := edition_now(subscription_state.subscription)) is not None:
                subscription_state.place_hold(name, edition)
        if owner := self._owner(name):
            owner.log(logging.INFO, "updates are paused: the model was changed manually")
            return tuple(filter(None, [owner.hold()]))
        return ()

    def require_unfollowed(self, name: str) -> None:
        if subscription_state := self._owner(name):
            address = subscription_state.subscription.address
            raise ConflictError(
                f"{name!r} follows {address}, and would come back", hint=f"Run `deploy unfollow {address}` first."
            )

    def pin(self, subscription_state: SubscriptionState, name: str) -> None:
        """Assign the model to `subscription_state`, or raise ConflictError if another subscription has it."""
        with self._lock:
            if (owner := self._owner(name)) and owner.subscription.address != subscription_state.subscription.address:
                raise ConflictError(
                    f"{name!r} follows {owner.subscription.address} already",
                    hint="End one of the two with `deploy unfollow`.",
                )
            subscription_state.note(
                model=name, holds=tuple(hold for hold in subscription_state.progress.holds if hold.model == name)
            )

    def _concerned(self, name: str) -> list[SubscriptionState]:
        """Return the subscription of this model or, if it has none, all whose model is not known yet."""
        owner = self._owner(name)
        return (
            [owner]
            if owner
            else [
                subscription_state
                for subscription_state in self._subscription_states.values()
                if subscription_state.progress.model is None
            ]
        )

    def _serves_followed(self, subscription_state: SubscriptionState, name: str) -> bool:
        taken, supervisor = subscription_state.progress.taken, self._dependencies.router.get(name)
        if not (taken and supervisor and taken.publication == subscription_state.progress.selected):
            return False
        serving = supervisor.release.manifest
        return (serving.identity, serving.files) == (taken.manifest.identity, taken.manifest.files)

    def _owner(self, name: str) -> Optional[SubscriptionState]:
        return next(
            (
                subscription_state
                for subscription_state in self._subscription_states.values()
                if subscription_state.progress.model == name
            ),
            None,
        )

    def _subscription_state(self, entry: Entry) -> SubscriptionState:
        return SubscriptionState(entry, self._lock, self._save, self._dependencies.router)

    def _replace(self, subscription_states: dict[str, SubscriptionState]) -> None:
        """Replace the subscriptions. If the new ones cannot be saved, raise and keep the old ones."""
        self._write(subscription_states)
        for subscription_state in set(self._subscription_states.values()) - set(subscription_states.values()):
            subscription_state.ended.set()
        self._subscription_states = subscription_states

    def _save(self) -> None:
        """Save the progress. If the disk is full, the progress stays in effect in memory and is saved later."""
        try:
            self._write(self._subscription_states)
        except StorageError as error:
            self._unsaved = error.message

    def _write(self, subscription_states: dict[str, SubscriptionState]) -> None:
        self._subscriptions.write(
            [
                Entry(subscription_state.subscription, subscription_state.progress)
                for subscription_state in subscription_states.values()
            ]
        )
        self._unsaved = None

    def _start(self, subscription_state: SubscriptionState, delay_s: float) -> None:
        def run() -> None:
            try:
                _require_libraries()
            except ConfigError as error:
                subscription_state.poll_ended(PollResult(FAILED, str(error)))
                return
            from edgehaul_agent.follower.poller import Poller

            Poller(subscription_state, self._dependencies, self.pin).run(delay_s)

        threading.Thread(target=run, name="follower", daemon=True).start()


def _resumed(entry: Entry) -> Entry:
    """A refused tag is read again after a restart, because an upgraded agent may understand it."""
    verdict = entry.progress.verdict
    if verdict and verdict.state == REFUSED:
        return replace(entry, progress=replace(entry.progress, digest=None))
    return entry


def _require_libraries() -> None:
    try:
        for module in ("cryptography", "edgehaul_core.registry.client", "edgehaul_core.registry.artifact"):
            import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"following a registry needs the requests and cryptography packages on the device: {error}",
            hint="Run `deploy agent install`. Where that has no wheels to bring, install python3-cryptography, "
            "and requests with pip, for the agent's Python.",
        ) from error
