"""Polling a fleet: one thread and one kept connection for each device, so that none waits for another."""

from __future__ import annotations

import logging
import random
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Self

from edgehaul.device import Device
from edgehaul.fleet.status import DeviceStatus
from edgehaul.home import Home
from edgehaul.inventory import DeviceConfig, Inventory
from edgehaul.monitoring.sighting import Sighting, worst_first
from edgehaul.names import suggest
from edgehaul.reaching.prompts import Prompts
from edgehaul_core.errors import (
    AccessDeniedError,
    EdgehaulError,
    NotFoundError,
    UnreachableError,
    UsageError,
    as_expected,
)
from edgehaul_core.reports import UNREACHABLE

__all__ = ["Monitor", "Sighting"]

log = logging.getLogger(__name__)

MAX_BACKOFF_S = 30.0
_MAX_INTERVAL_S = 3600.0
_POLLS_PER_SELECTION = 3
_CLOSING_S = 1.0
_AT_ONCE_S = 1.0


class Monitor:
    """Polls the devices that `select` names while it is entered. Threads may share it.

    `select` and the device files are read again every third interval; if `select` then fails, the names stay.
    Only the agents of `start` are started. `prompts` is asked during the first round alone, and its secrets are
    kept for reconnecting. `on_sighting` is called after each poll, on that device's thread, and never after exit.
    """

    def __init__(
        self,
        home: Home,
        select: Callable[[], list[str]],
        *,
        interval_s: float,
        start: Iterable[str] = (),
        prompts: Prompts | None = None,
        on_sighting: Callable[[Sighting], object] | None = None,
    ) -> None:
        if not 0 < interval_s <= _MAX_INTERVAL_S:
            raise UsageError(f"the interval is {interval_s:g} s", hint="Give more than 0 seconds, and at most an hour.")
        self.interval_s = interval_s
        self._home, self._select, self._on_sighting = home, select, on_sighting
        self._start = {name.casefold() for name in start}
        self._prompts = prompts
        # Replaced whole, so that readers need no lock.
        self._pollers: dict[str, _Poller] = {}
        self._complaints: dict[str, str] = {}
        self._stopping = threading.Event()
        self._selecting = threading.Thread(target=self._keep_selecting, name="selecting", daemon=True)

    def __enter__(self) -> Self:
        self._follow(self._select(), self._prompts)
        self._selecting.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._selecting.join()
        for poller in self._pollers.values():
            poller.stop()
        # A thread that waits for a dead device closes its own connection when that wait ends.
        deadline = time.monotonic() + _CLOSING_S
        for poller in self._pollers.values():
            poller.join(max(deadline - time.monotonic(), 0))

    def sightings(self) -> list[Sighting]:
        """Worst first."""
        return worst_first(poller.sighting() for poller in self._pollers.values())

    def sighting(self, name: str) -> Sighting:
        return self._poller(name).sighting()

    def wait_for_first_round(self, timeout_s: float | None = None) -> bool:
        """Whether every device has answered or failed once."""
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        return all(
            poller.polled.wait(None if deadline is None else max(deadline - time.monotonic(), 0))
            for poller in self._pollers.values()
        )

    def device(self, name: str) -> Device:
        """The handle that the monitor polls through, which the caller must not close."""
        return self._poller(name).device()

    def _poller(self, name: str) -> _Poller:
        pollers = self._pollers
        if name.casefold() not in pollers:
            known = {poller.name for poller in pollers.values()}
            raise NotFoundError(f"no device named {name!r} is watched", hint=suggest(name, known))
        return pollers[name.casefold()]

    def _keep_selecting(self) -> None:
        while not self._stopping.wait(self.interval_s * _POLLS_PER_SELECTION):
            try:
                names = self._select()
            except (EdgehaulError, OSError) as error:  # A half-written file must not end the watch on the fleet.
                self._complain("cannot choose the devices again", error)
                names = [poller.name for poller in self._pollers.values()]
            self._follow(names, None)

    def _follow(self, names: list[str], prompts: Prompts | None) -> None:
        inventory, before, pollers = Inventory(self._home.devices), self._pollers, {}
        for key, name in {name.casefold(): name for name in names}.items():
            poller = before.get(key) or _Poller(
                name, self._home, self.interval_s, key in self._start, _Asking(prompts), self._tell
            )
            try:
                poller.config = inventory.get(name)
            except (EdgehaulError, OSError) as error:
                poller.config = as_expected(error)
            pollers[key] = poller
        self._pollers = pollers
        for key in before.keys() - pollers.keys():
            before[key].stop()
        for key in pollers.keys() - before.keys():
            pollers[key].start()

    def _tell(self, sighting: Sighting) -> None:
        try:
            if self._on_sighting:
                self._on_sighting(sighting)
        except Exception as error:  # noqa: BLE001  A full disk must not end the polling.
            self._complain("cannot record what was seen", error)

    def _complain(self, subject: str, error: Exception) -> None:
        text = str(as_expected(error))
        if self._complaints.get(subject) != text:
            self._complaints[subject] = text
            log.warning("%s: %s", subject, text)


class _Asking(Prompts):
    """Passes questions on until `person` is taken away; from then on only repeats the secrets that were given."""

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
    """Polls one device, one poll at a time. `config` is its file as last read, or why that cannot be read."""

    config: DeviceConfig | EdgehaulError

    def __init__(
        self, name: str, home: Home, interval_s: float, start: bool, asking: _Asking, tell: Callable[[Sighting], None]
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.polled = threading.Event()
        self._home, self._interval_s, self._may_start, self._asking, self._tell = home, interval_s, start, asking, tell
        self._seen: tuple[Sighting, float | None] = (Sighting(name), None)
        self._kept: tuple[DeviceConfig, Device] | None = None
        self._opening, self._telling = threading.Lock(), threading.Lock()
        self._stopping = threading.Event()

    def stop(self) -> None:
        with self._telling:
            self._stopping.set()

    def sighting(self) -> Sighting:
        (seen, answered), config = self._seen, self.config
        if isinstance(config, DeviceConfig):
            seen = replace(seen, groups=tuple(config.groups), backend=config.backend)
        return replace(seen, age_s=None if answered is None else time.monotonic() - answered)

    def device(self) -> Device:
        with self._opening:
            config = self.config
            if self._stopping.is_set():
                raise UnreachableError(f"{self.name} is no longer watched")
            if self._kept and self._kept[0] != config:
                self._close()
            if isinstance(config, EdgehaulError):
                # Raising the same error again would lengthen its traceback each time.
                raise config.with_traceback(None)
            if self._kept is None:
                self._kept = (config, Device(config, self._home, start=self._may_start, prompts=self._asking))
            return self._kept[1]

    def run(self) -> None:
        pause_s = self._interval_s
        while not self._stopping.is_set():
            answered = self._poll()
            self._asking.person = None
            with self._telling:
                if not self._stopping.is_set():
                    self._tell(self.sighting())
            self.polled.set()
            pause_s = self._interval_s if answered else min(pause_s * 1.5, max(MAX_BACKOFF_S, self._interval_s))
            # Chance spreads the fleet's polls over the interval.
            self._stopping.wait(pause_s * random.uniform(0.8, 1.0))
        self.polled.set()
        with self._opening:
            self._close()

    def _poll(self) -> bool:
        (seen, answered), started = self._seen, time.monotonic()
        try:
            status = self.device().status()
            if seen.answer and status.state == UNREACHABLE and time.monotonic() - started < _AT_ONCE_S:
                # Only the kept connection may have ended, as when the agent restarts. A new one finds out.
                status = self.device().status()
        except Exception as error:  # noqa: BLE001  Whatever keeps a device from answering is its state.
            status = DeviceStatus(UNREACHABLE, (str(as_expected(error)),))
            if isinstance(error, AccessDeniedError):
                # Repeating a wrong password gets this host banned.
                self._asking.secrets.clear()
        if status.state == UNREACHABLE:
            self._seen = (replace(seen, status=status), answered)
            return False
        self._seen = (replace(seen, status=status, last_good=status), time.monotonic())
        return True

    def _close(self) -> None:
        if self._kept:
            self._kept[1].close()
        self._kept = None
