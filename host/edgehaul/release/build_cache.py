"""The results of the work on one model, each computed once for any number of devices."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

from edgehaul.state.scratch import scratch_folder
from edgehaul_core.errors import BusyError, CancelledError, EdgehaulError, UnreachableError

T = TypeVar("T")
P = ParamSpec("P")


class BuildCache:
    """Threads may share it, and different keys are computed side by side. `close` ends `resources` and `folder`."""

    def __init__(self) -> None:
        self.resources = ExitStack()
        self.folder = self.resources.enter_context(scratch_folder())
        self._results: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def close(self) -> None:
        self.resources.close()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def once(self, key: Hashable, make: Callable[[], T], *, retry: bool = False) -> T:
        """A failure is remembered too, so that a hundred devices do not repeat it. With `retry` it is not."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                try:
                    self._results[key] = make()
                except EdgehaulError as error:
                    # These three concern one device, and the next may fare better.
                    if retry or isinstance(error, UnreachableError | CancelledError | BusyError):
                        raise
                    self._results[key] = error
        if isinstance(result := self._results[key], EdgehaulError):
            raise result
        return cast(T, result)


class _HasCache(Protocol):
    cache: BuildCache


Owner = TypeVar("Owner", bound=_HasCache)


def cached(method: Callable[Concatenate[Owner, P], T]) -> Callable[Concatenate[Owner, P], T]:
    """Keep a method's result in its object's `cache`, under its arguments."""

    @wraps(method)
    def once(owner: Owner, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return owner.cache.once((method, owner, args, *kwargs.items()), lambda: method(owner, *args, **kwargs))

    return once
