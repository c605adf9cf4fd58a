"""Where the work on one model is done, once for any number of devices."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar, cast

from edgehaul.state.scratch import scratch_folder
from edgehaul_core.errors import BusyError, CancelledError, EdgehaulError, UnreachableError

T = TypeVar("T")


class BuildCache:
    """Several threads may use it at once. `close` ends `resources`, and removes `folder`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.resources = ExitStack()
        self.folder = self.resources.enter_context(scratch_folder())
        self._results: dict[Hashable, Any] = {}
        self._turns: dict[Hashable, threading.Lock] = {}

    def close(self) -> None:
        self.resources.close()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """A failure is remembered too, so that a hundred devices do not repeat it."""
        with self.lock:
            if key not in self._results:
                try:
                    self._results[key] = make()
                except (UnreachableError, CancelledError, BusyError):
                    raise  # These are about one device, and the next may fare better.
                except EdgehaulError as error:
                    self._results[key] = error
        if isinstance(result := self._results[key], EdgehaulError):
            raise result
        return cast(T, result)

    def shared(self, key: Hashable, make: Callable[[Path], T]) -> T:
        """Long work on one device, in a new folder, for all with that `key`. After a failure the next one tries."""
        with self._turns.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = make(self.new_folder())
        return cast(T, self._results[key])
