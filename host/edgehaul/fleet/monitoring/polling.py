"""Polls agents directly. Each device has its own thread and persistent connection, so none waits for another."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from edgehaul.client.prompts import Prompts
from edgehaul.client.status import DeviceStatus
from edgehaul.device import Device
from edgehaul.fleet.monitoring.history import Series
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul.state.home import Home
from edgehaul.state.inventory import DeviceConfig, Inventory
from edgehaul_core.errors import AccessDeniedError, EdgehaulError, UnreachableError, as_expected
from edgehaul_core.messages import UNREACHABLE

MAX_BACKOFF_S = 30.0
_CLOSING_S = 1.0
_QUICK_FAILURE_S = 1.0


class PollingSource:
    """Polls the agents of the devices that `select` names.

    A refresh calls `select` and reads the device files again; if `select` fails, the previous names are kept. Only the
    agents named in `start` are started. `prompts` is used only during the first round, and the secrets that it gives
    are kept for reconnecting.
    """

    origin: str | None = None
    intervals_per_refresh = 3

    def __init__(
        self, home: Home, select: Callable[[], list[str]], *, start: Iterable[str] = (), prompts: Prompts | None = None
    ) -> None:
        self._home, self._select, self._prompts = home, select, prompts
        self._start = {name.casefold() for name in start}
        # The dictionary is replaced, never modified, so that readers need no lock.
        self._pollers: dict[str, _Poller] = {}

    def start(self, interval_s: float, on_snapshot: Callable[[DeviceSnapshot], None]) -> None:
        self._interval_s, self._on_snapshot = interval_s, on_snapshot
        self._update_pollers(self._select(), self._prompts)

    def refresh(self) -> None:
        names = [poller.name for poller in self._pollers.values()]
        try:
            names = self._select()
        finally:
            self._update_pollers(names, None)

    def stop(self) -> None:
        for poller in self._pollers.values():
            poller.stop()
        # A thread that waits for a dead device closes its own connection when that wait ends.
        deadline = time.monotonic() + _CLOSING_S
        for poller in self._pollers.values():
            poller.join(max(deadline - time.monotonic(), 0))

    def wait_for_first_round(self, timeout_s: float | None) -> bool:
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        return all(
            poller.polled.wait(None if deadline is None else max(deadline - time.monotonic(), 0))
            for poller in self._pollers.values()
        )

    def snapshots(self) -> list[DeviceSnapshot]:
        return [poller.snapshot() for poller in self._pollers.values()]

    def device(self, name: str) -> Device:
        if (poller := self._pollers.get(name.casefold())) is None:
            raise UnreachableError(f"{name} is no longer watched")
        return poller.device()

    def series(self, name: str, since_unix_s: float) -> list[Series] | None:
        return None

    def _update_pollers(self, names: list[str], prompts: Prompts | None) -> None:
        inventory, before, pollers = Inventory(self._home.devices), self._pollers, {}
        for key, name in {name.casefold(): name for name in names}.items():
            poller = before.get(key) or _Poller(
                name, self._home, self._interval_s, key in self._start, _CachedPrompts(prompts), self._on_snapshot
            )
            try:
                poller.config = poller.last_good_config = inventory.get(name)
            except (EdgehaulError, OSError) as error:
                poller.config = as_expected(error)
            pollers[key] = poller
        self._pollers = pollers
        for key in before.keys() - pollers.keys():
            before[key].stop()
        for key in pollers.keys() - before.keys():
            pollers[key].start()


class _CachedPrompts(Prompts):
    """Prompts the user through `person` until that is set to None. It then answers only with cached secrets."""

    def __init__(self, person: Prompts | None) -> None:
        super().__init__()
        self.person = person
        self.secrets: dict[str, str] = {}

    def trusts(self, host: str, fingerprint: str) -> bool:
        return self.person is not None and self.person.trusts(host, fingerprint)

    def secret(self, question: str) -> str | None:
        if self.person and (answer := self.person.secret(question)):
            self.secrets[question] = answer
        return self.secrets.get(question)


class _Poller(threading.Thread):
    """Polls one device, one poll at a time. `config` is its device file as last read, or the error from reading it."""

    config: DeviceConfig | EdgehaulError
    last_good_config: DeviceConfig | None = None

    def __init__(
        self,
        name: str,
        home: Home,
        interval_s: float,
        start: bool,
        prompts: _CachedPrompts,
        on_snapshot: Callable[[DeviceSnapshot], None],
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.polled = threading.Event()
        self._home, self._interval_s, self._may_start = home, interval_s, start
        self._prompts, self._on_snapshot = prompts, on_snapshot
        self._seen: tuple[DeviceSnapshot, float | None] = (DeviceSnapshot(name), None)
        self._connection: tuple[DeviceConfig, Device] | None = None
        self._opening, self._notifying = threading.Lock(), threading.Lock()
        self._stopping = threading.Event()

    def stop(self) -> None:
        with self._notifying:
            self._stopping.set()

    def snapshot(self) -> DeviceSnapshot:
        (seen, answered), config = self._seen, self.last_good_config
        seen = replace(seen, file_is_broken=isinstance(self.config, EdgehaulError))
        if config:
            seen = replace(seen, groups=tuple(config.groups), backend=config.backend)
        return replace(seen, age_s=None if answered is None else time.monotonic() - answered)

    def device(self) -> Device:
        with self._opening:
            config = self.config
            if self._stopping.is_set():
                raise UnreachableError(f"{self.name} is no longer watched")
            if self._connection and self._connection[0] != config:
                self._close()
            if isinstance(config, EdgehaulError):
                # Raising the same error again would lengthen its traceback each time.
                raise config.with_traceback(None)
            if self._connection is None:
                self._connection = (config, Device(config, self._home, start=self._may_start, prompts=self._prompts))
            return self._connection[1]

    def run(self) -> None:
        pause_s = self._interval_s
        while not self._stopping.is_set():
            answered = self._poll()
            self._prompts.person = None
            with self._notifying:
                if not self._stopping.is_set():
                    self._on_snapshot(self.snapshot())
            self.polled.set()
            pause_s = self._interval_s if answered else min(pause_s * 1.5, max(MAX_BACKOFF_S, self._interval_s))
            # Jitter spreads the fleet's polls over the interval.
            self._stopping.wait(pause_s * random.uniform(0.8, 1.0))
        self.polled.set()
        with self._opening:
            self._close()

    def _poll(self) -> bool:
        (seen, answered), started = self._seen, time.monotonic()
        try:
            status = self.device().status()
            if seen.answer and status.state == UNREACHABLE and time.monotonic() - started < _QUICK_FAILURE_S:
                # Perhaps only the persistent connection was lost, as when the agent restarts, so try a new one.
                status = self.device().status()
        except Exception as error:  # noqa: BLE001  Any failure is reported as the device's state.
            status = DeviceStatus(UNREACHABLE, (str(as_expected(error)),))
            if isinstance(error, AccessDeniedError):
                # Repeating a wrong password gets this host banned.
                self._prompts.secrets.clear()
        if status.state == UNREACHABLE:
            self._seen = (replace(seen, status=status), answered)
            return False
        self._seen = (replace(seen, status=status, last_good=status), time.monotonic())
        return True

    def _close(self) -> None:
        if self._connection:
            self._connection[1].close()
        self._connection = None
