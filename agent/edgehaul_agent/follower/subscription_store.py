"""The stored form of the subscriptions and their progress."""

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
    """One of the states of `Following`, and the reason for it."""

    state: str
    detail: str


@dataclass(frozen=True)
class Taken:
    """The variant that the follower last activated, and the number of the publication that it came from."""

    publication: int
    published_by: str
    manifest: Manifest


@dataclass(frozen=True)
class Hold:
    """A manual change to a model, which pauses updates. It was made at `unix_s` by the device's clock.

    Only a publication with a number above `after` ends the hold. `after` is None until the registry has been asked.
    """

    model: str
    unix_s: float
    after: Optional[int] = None


@dataclass(frozen=True)
class SubscriptionProgress:
    """What the follower has seen and done for one subscription.

    `digest` is the tag's digest when it was last processed, and `verdict` says why that led to no update. `floor` is
    the highest edition seen so far. `selected` is the number of the publication that is now meant for this device.
    While `model` is still unknown, `holds` records manual changes to every model.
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
    """Reads and writes the subscriptions, and passes any damage to `report`. The caller holds a lock.

    The file contains passwords; the agent's umask makes it readable only by its owner.
    """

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
        """Save `entries`. If there are none, delete the files, including damaged ones that may hold a password."""
        try:
            self._file.save(StoredLedger(tuple(entries)))
            for path in () if entries else reversed(self._file.paths):
                path.with_name(f"{path.name}.damaged").unlink(missing_ok=True)
                path.unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(
                f"the device cannot save what it follows: {error.strerror}", hint="Free some space there."
            ) from error
