"""The subscriptions, and how far each has come, as the store keeps them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from edgehaul_agent.store.checksummed_record import ChecksummedRecord
from edgehaul_agent.store.subscription_file import SUBSCRIPTION_FILE_NAME
from edgehaul_core.errors import StorageError
from edgehaul_core.manifest import Manifest
from edgehaul_core.registry.subscription import Subscription

SCHEMA = 1
_LOST = (
    f"{SUBSCRIPTION_FILE_NAME} and its copy were damaged, so the device follows nothing; "
    "check the disk, and run `deploy follow` again"
)


@dataclass(frozen=True)
class PollResult:
    """A state of `Following`, and why."""

    state: str
    detail: str


@dataclass(frozen=True)
class Taken:
    """The variant that a follower last made serve, from the publication of that number."""

    publication: int
    published_by: str
    manifest: Manifest


@dataclass(frozen=True)
class Hold:
    """A change by hand, made at `unix_s` by the device's clock. Only a publication numbered above `after` ends it.

    `after` is None until the registry has been asked.
    """

    model: str
    unix_s: float
    after: Optional[int] = None


@dataclass(frozen=True)
class SubscriptionProgress:
    """`digest` is what the tag pointed to when it was last dealt with, and `verdict` why nothing came of that.

    `floor` is the highest edition so far. `selected` is the publication that is meant for this device now. Until
    the tag has named its `model`, a change to any model is among the `holds`.
    """

    model: Optional[str] = None
    floor: Optional[int] = None
    digest: Optional[str] = None
    verdict: Optional[PollResult] = None
    selected: Optional[int] = None
    taken: Optional[Taken] = None
    holds: tuple[Hold, ...] = ()

    @property
    def hold(self) -> Optional[Hold]:
        return next((hold for hold in self.holds if hold.model == self.model), None)


@dataclass(frozen=True)
class Entry:
    subscription: Subscription
    progress: SubscriptionProgress = field(default_factory=SubscriptionProgress)


@dataclass(frozen=True)
class StoredLedger:
    entries: tuple[Entry, ...]


def subscription_record(store: Path) -> ChecksummedRecord[StoredLedger]:
    return ChecksummedRecord(store / SUBSCRIPTION_FILE_NAME, StoredLedger, SCHEMA)


class SubscriptionStore:
    """Damage is told to `report`. The caller holds a lock. The agent's umask keeps the passwords owner-only."""

    def __init__(self, store: Path, report: Callable[[str], None]) -> None:
        self._file = subscription_record(store)
        self._report = report

    def read(self) -> tuple[Entry, ...]:
        stored = self._file.read()
        entries = stored.entries if stored else ()
        if self._file.exist() and not self._file.agree():
            for text in self._file.set_aside(_LOST):
                self._report(text)
            with suppress(StorageError):
                self.write(entries)
        return entries

    def write(self, entries: Sequence[Entry]) -> None:
        """With no entries nothing stays, not even a damaged file's password."""
        try:
            self._file.save(StoredLedger(tuple(entries)))
            for path in () if entries else reversed(self._file.paths):
                path.with_name(f"{path.name}.damaged").unlink(missing_ok=True)
                path.unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(
                f"the device cannot save what it follows: {error.strerror}", hint="Free some space there."
            ) from error
