"""The agent's interface to the follower. It imports the follower only once there is a subscription."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Optional

from edgehaul_agent.store.subscription_file import has_subscription_file
from edgehaul_core.errors import NotFoundError
from edgehaul_core.messages import Following

if TYPE_CHECKING:
    from edgehaul_agent.follower.followers import Followers
    from edgehaul_core.registry.subscription import Subscription


class LazyFollowers:
    """A lazy proxy for `Followers`, which documents the methods. Life cycle: `start`, use, `stop`."""

    def __init__(self, store: Path, load: Callable[[], Followers]) -> None:
        self._store = store
        self._load = load
        self._lock = threading.Lock()
        self._followers: Optional[Followers] = None

    def start(self) -> None:
        if has_subscription_file(self._store):
            self._loaded()

    def stop(self) -> None:
        if self._followers:
            self._followers.stop()

    def follow(self, subscription: Subscription) -> Following:
        return self._loaded().follow(subscription)

    def unfollow(self, address: Optional[str]) -> list[Following]:
        """End the subscription to `address`, or all subscriptions if it is None. Return their last statuses."""
        followed = {status.address: status for status in self.statuses()}
        if address is not None and address not in followed:
            hint = f"It follows {', '.join(followed)}." if followed else "It follows nothing."
            raise NotFoundError(f"the device does not follow {address!r:.200}", hint=hint)
        chosen = list(followed) if address is None else [address]
        if self._followers:
            self._followers.unfollow(chosen)
        return [followed[each] for each in chosen]

    def statuses(self) -> tuple[Following, ...]:
        return self._followers.statuses() if self._followers else ()

    def faults(self) -> list[str]:
        return self._followers.faults() if self._followers else []

    def committing_manual_change(self, name: str) -> AbstractContextManager[None]:
        return self._followers.committing_manual_change(name) if self._followers else nullcontext()

    def on_manual_change(self, name: str) -> tuple[str, ...]:
        return self._followers.on_manual_change(name) if self._followers else ()

    def require_unfollowed(self, name: str) -> None:
        if self._followers:
            self._followers.require_unfollowed(name)

    def _loaded(self) -> Followers:
        with self._lock:
            self._followers = self._followers or self._load()
            return self._followers
