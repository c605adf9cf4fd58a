"""What each page shows. Its template and its JSON are made from the same data."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from edgehaul.dashboard.details import DetailReader
from edgehaul.dashboard.overview import Row, in_order, last_known, matching, row_of, spreads_of
from edgehaul.dashboard.plots import deployments_of
from edgehaul.home import Home
from edgehaul.monitoring.history import MAX_EVENTS, History
from edgehaul.monitoring.monitor import Monitor
from edgehaul.monitoring.sighting import WAITING, WORST_FIRST
from edgehaul.names import suggest
from edgehaul.profiling.comparison import compare
from edgehaul.profiling.store import SessionStore
from edgehaul.rollouts.journal import Journal
from edgehaul_core.errors import NotFoundError, StorageError, UsageError

Data = dict[str, Any]
Asked = Mapping[str, str]
"""The parameters of a request's path and query."""

SPANS_S = {"1h": 3600, "6h": 21_600, "1d": 86_400, "7d": 604_800, "30d": 2_592_000}
_EVENTS, _ROLLOUTS, _SESSIONS = 15, 20, 100


class Pages:
    def __init__(self, home: Home, monitor: Monitor, history: History) -> None:
        self._home, self._monitor, self._history = home, monitor, history
        self._details = DetailReader(monitor.device)

    def fleet(self, asked: Asked) -> Data:
        """`counts` and `events` are of the devices that pass the group and text filters."""
        view = {name: asked.get(name, "") for name in ("q", "group", "state")} | {"sort": asked.get("sort") or "state"}
        if view["state"] not in ("", *WORST_FIRST):
            raise UsageError(f"there is no state {view['state']!r:.60}", hint=suggest(view["state"], WORST_FIRST))
        rows = self._rows()
        found = matching(rows, view["group"], view["q"])
        counts, names = Counter(row.state for row in found), {row.name for row in found}
        try:
            events, faults = self._history.events(None, MAX_EVENTS), []
        except StorageError as error:
            events, faults = [], [str(error)]
        return {
            "view": view,
            "total": len(rows),
            "counts": {state: counts[state] for state in WORST_FIRST if counts[state] or state != WAITING},
            "groups": sorted({group for row in rows for group in row.groups}),
            "devices": in_order((row for row in found if view["state"] in ("", row.state)), view["sort"]),
            "usual_digests": _usual_digests(rows),
            "events": [event for event in events if event.device in names][:_EVENTS],
            "faults": faults,
        }

    def device(self, asked: Asked) -> Data:
        """`status` is the last that the agent gave; `summary` says how the device is now."""
        sighting, span = self._monitor.sighting(asked["name"]), asked.get("span") or "1h"
        if span not in SPANS_S:
            raise UsageError(f"there is no span {span!r:.60}", hint=f"Choose from {', '.join(SPANS_S)}.")
        name, status, since_unix_s = sighting.name, last_known(sighting), time.time() - SPANS_S[span]
        models = [model.name for model in status.models]
        details = self._details.read(name, models) if sighting.answer else self._details.known(name)
        events, summary = self._history.events(name, MAX_EVENTS), row_of(sighting, self._monitor.interval_s)
        return {
            "summary": summary,
            "status": status,
            "details": details,
            "usual_digests": _usual_digests(self._rows()),
            "span": span,
            "spans": list(SPANS_S),
            "series": self._history.series(name, since_unix_s),
            "deployments": [one for one in deployments_of(details.histories, events) if one.unix_s >= since_unix_s],
            "events": events[:_EVENTS],
        }

    def models(self, asked: Asked) -> Data:
        return {"models": list(spreads_of(self._rows()).values())}

    def model(self, asked: Asked) -> Data:
        spreads, name = spreads_of(self._rows()), asked["name"]
        if name not in spreads:
            raise NotFoundError(f"no device has a model named {name!r:.200}", hint=suggest(name, spreads))
        return _fields_of(spreads[name])

    def rollouts(self, asked: Asked) -> Data:
        return {"rollouts": Journal(self._home).recent(_ROLLOUTS), "limit": _ROLLOUTS}

    def rollout(self, asked: Asked) -> Data:
        return {"rollout": Journal(self._home).get(asked["id"])}

    def sessions(self, asked: Asked) -> Data:
        return {"sessions": SessionStore(self._home).recent(_SESSIONS), "limit": _SESSIONS}

    def session(self, asked: Asked) -> Data:
        return {"session": SessionStore(self._home).get(asked["id"])}

    def compare(self, asked: Asked) -> Data:
        if not (asked.get("baseline") and asked.get("candidate")):
            raise UsageError("a comparison needs two sessions", hint="Give ?baseline=ID&candidate=ID.")
        store = SessionStore(self._home)
        return _fields_of(compare(store.get(asked["baseline"]), store.get(asked["candidate"])))

    def _rows(self) -> list[Row]:
        return [row_of(sighting, self._monitor.interval_s) for sighting in self._monitor.sightings()]


def _usual_digests(rows: list[Row]) -> dict[str, str | None]:
    return {name: spread.usual for name, spread in spreads_of(rows).items()}


def _fields_of(record: Any) -> Data:
    return {field.name: getattr(record, field.name) for field in fields(record)}
