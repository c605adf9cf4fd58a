"""Locks that allow one change to a model at a time."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import CancelledError

_POLL_S = 0.1


class ModelLocks:
    """A lock for each model, and one for the whole device. Locking the device cancels every change in progress."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._taken: set[object] = set()
        self._whole = False

    def undisturbed(self) -> bool:
        """Return False while the whole device is locked."""
        return not self._whole

    @contextmanager
    def of(self, keys: Collection[object], keep_going: KeepGoing) -> Iterator[KeepGoing]:
        """Hold the locks of `keys`, taken at once. Yields `keep_going`, which also ends once the device is locked."""
        with self._changed:
            while not self._changed.wait_for(lambda: self._taken.isdisjoint(keys) and not self._whole, _POLL_S):
                if not keep_going():
                    raise CancelledError("cancelled while waiting for another change")
            self._taken.update(keys)
        try:
            yield lambda: keep_going() and not self._whole
        except CancelledError as error:
            if self._whole:
                raise CancelledError(f"{error.message}, as the device was reset or its agent stopped") from error
            raise
        finally:
            with self._changed:
                self._taken.difference_update(keys)
                self._changed.notify_all()

    @contextmanager
    def whole_device(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._whole)
            self._whole = True
            self._changed.wait_for(lambda: not self._taken)
        try:
            yield
        finally:
            with self._changed:
                self._whole = False
                self._changed.notify_all()
