"""Reads the sensors when somebody asks, each on a thread of its own, and keeps their latest answers.

Nothing runs while nobody asks. A sensor that blocks keeps its one thread, and is not read again until it returns.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from edgehaul_agent.sensors.base import Sensor, SensorReadings
from edgehaul_agent.sensors.summary import summarise
from edgehaul_core import telemetry as t

log = logging.getLogger(__name__)

REFRESH_S = 1.0
STALE_S = 10.0
"""`latest` answers at once with readings younger than this, and otherwise waits for new ones."""
PATIENCE_S = 3.0
_REDISCOVER_S = 60.0


@dataclass
class _Slot:
    sensor: Sensor
    sheet: Optional[SensorReadings] = None
    taken: float = -math.inf
    due: Optional[float] = None
    """While the sensor is being read: when it is given up."""


class Sensors:
    """Threads may share it. Files and tools are looked for under `root`."""

    def __init__(
        self, store: Path, root: Path = Path("/"), discover: Optional[Callable[[], list[Sensor]]] = None
    ) -> None:
        self._store, self._root = store, root
        self._discover = discover or self._discover_all
        self._changed = threading.Condition()
        self._slots: dict[tuple[str, str, int], _Slot] = {}
        self._starting = False
        self._started = self._discovered = -math.inf

    def latest(self) -> tuple[t.Hardware, t.Telemetry]:
        """Recent readings; newer ones are taken in the background for the next caller."""
        with self._changed:
            now = time.monotonic()
            age_s = now - self._started
            awaited = any(slot.sheet is None and now < (slot.due or now) for slot in self._slots.values())
            if age_s > REFRESH_S:
                self._start()
            if age_s > STALE_S or self._discovered < 0 or awaited:
                self._wait(PATIENCE_S)
            return self._summary()

    def sample(self, patience_s: float = 0.8) -> t.Telemetry:
        """Readings taken now. A sensor that needs longer than `patience_s` gives its previous ones."""
        with self._changed:
            self._start()
            self._wait(patience_s)
            return self._summary()[1]

    def _discover_all(self) -> list[Sensor]:
        # Imported on first use, so that the agent's start does not pay for it.
        from edgehaul_agent.sensors.discovery import discover

        return discover(self._root, self._store)

    def _start(self) -> None:
        if not self._starting:
            self._started = time.monotonic()
            self._starting = _in_background(self._start_sensors)

    def _start_sensors(self) -> None:
        found = None
        try:
            if time.monotonic() - self._discovered > _REDISCOVER_S:
                found = self._discover()
        except Exception:
            log.exception("cannot look for sensors")
        with self._changed:
            now = time.monotonic()
            if found is not None:
                self._adopt(found)
                self._discovered = now
            for slot in self._slots.values():
                if slot.due is None and now - slot.taken >= slot.sensor.rest_s and _in_background(self._read, slot):
                    slot.due = now + slot.sensor.limit_s
            self._starting = False
            self._changed.notify_all()

    def _adopt(self, sensors: list[Sensor]) -> None:
        """Known sensors keep their slots, and so their state and any blocked thread."""
        known, self._slots = self._slots, {}
        for sensor in sensors:
            key = (sensor.kind, sensor.source, 0)
            while key in self._slots:
                key = (sensor.kind, sensor.source, key[2] + 1)
            self._slots[key] = known.get(key) or _Slot(sensor)

    def _read(self, slot: _Slot) -> None:
        sheet, sensor = SensorReadings(), slot.sensor
        try:
            with sheet.attempt(sensor.kind, sensor.source):
                sensor.read(sheet)
        except Exception as error:
            # A driver's output can surprise its parser in any way.
            log.debug("cannot read %s", sensor.source, exc_info=True)
            sheet.unread.append(t.Unread(sensor.kind, sensor.source, t.FAILED, repr(error)[:200]))
        with self._changed:
            slot.sheet, slot.taken, slot.due = sheet, time.monotonic(), None
            self._changed.notify_all()

    def _wait(self, patience_s: float) -> None:
        # Callers share one wait, so a slow tool does not hold up every request of its time.
        deadline = self._started + patience_s
        while True:
            dues = [slot.due for slot in self._slots.values() if slot.due is not None]
            until = deadline if self._starting else min(deadline, max(dues, default=-math.inf))
            if until <= time.monotonic():
                return
            self._changed.wait(until - time.monotonic())

    def _summary(self) -> tuple[t.Hardware, t.Telemetry]:
        now, whole, age_s = time.monotonic(), SensorReadings(), 0.0
        for slot in self._slots.values():
            kind, source = slot.sensor.kind, slot.sensor.source
            if slot.due is not None and now >= slot.due:
                whole.unread.append(t.Unread(kind, source, t.FAILED, f"no answer within {slot.sensor.limit_s:g} s"))
                whole.conditions += slot.sheet.conditions if slot.sheet else ()
            elif slot.sheet is None:
                whole.unread.append(t.Unread(kind, source, t.PENDING, "the first answer has not come yet"))
            else:
                whole.extend(slot.sheet)
                age_s = max(age_s, now - slot.taken if slot.sheet.readings else 0.0)
        return summarise(whole, round(age_s, 3))


def _in_background(work: Callable[..., None], *arguments: object) -> bool:
    try:
        threading.Thread(target=work, args=arguments, name="sensor", daemon=True).start()
    except RuntimeError:
        return False
    return True
