"""Collects the data for each page. A page's HTML and its JSON are rendered from the same data."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields
from math import ceil
from typing import Any, TypeVar

from edgehaul.fleet.dashboard.deployments import deployments_of
from edgehaul.fleet.dashboard.last_known import LastKnown
from edgehaul.fleet.dashboard.overview import Row, in_order, last_known, matching, row_of
from edgehaul.fleet.dashboard.spreads import differing_models, spreads_of
from edgehaul.fleet.monitoring.history import MAX_EVENTS, FleetHistory, Series
from edgehaul.fleet.monitoring.monitor import Monitor
from edgehaul.fleet.monitoring.snapshot import WAITING, WORST_FIRST
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.performance.profiling.comparison import compare
from edgehaul.performance.profiling.export.documents import comparison_json, listing_json, session_json
from edgehaul.performance.profiling.store import SessionStore
from edgehaul.state.home import Home
from edgehaul_core.errors import EdgehaulError, NotFoundError, StorageError, UsageError
from edgehaul_core.suggestions import suggest

T = TypeVar("T")
Data = dict[str, Any]
Parameters = Mapping[str, str]
"""The parameters of a request's path and query."""

SPANS_S = {"1h": 3600, "6h": 21_600, "1d": 86_400, "7d": 604_800, "30d": 2_592_000}
ROWS_PER_PAGE = 200
_EVENTS, _ROLLOUTS, _SESSIONS = 15, 20, 100
_FOR_TEMPLATES = ("differing", "limit", "serving", "spans", "spread", "view")
_DIFFERENT = "different"


class Pages:
    def __init__(self, home: Home, monitor: Monitor, history: FleetHistory, last_known: LastKnown) -> None:
        self._home, self._monitor, self._history = home, monitor, history
        self._last_known, self._details = last_known, last_known.details

    def fleet(self, parameters: Parameters) -> Data:
        """`counts` and `events` cover only the devices that pass the group, build and text filters."""
        view = {name: parameters.get(name, "") for name in ("q", "group", "state", "build")}
        view["sort"] = parameters.get("sort") or "state"
        if view["state"] not in ("", *WORST_FIRST):
            raise UsageError(f"there is no state {view['state']!r:.60}", hint=suggest(view["state"], WORST_FIRST))
        if view["build"] not in ("", _DIFFERENT):
            raise UsageError(f"there is no filter build={view['build']!r:.60}", hint=f"Give build={_DIFFERENT}.")
        rows = self._rows()
        differing = differing_models(rows)
        found = [row for row in matching(rows, view["group"], view["q"]) if not view["build"] or row.name in differing]
        counts, names = Counter(row.state for row in found), {row.name for row in found}
        try:
            events, faults = self._history.events(None, MAX_EVENTS), []
        except StorageError as error:
            events, faults = [], [str(error)]
        chosen = in_order((row for row in found if view["state"] in ("", row.state)), view["sort"])
        devices, paging = _page_of(chosen, parameters)
        return {
            "view": view,
            "paging": paging,
            "total": len(rows),
            "counts": {state: counts[state] for state in WORST_FIRST if counts[state] or state != WAITING},
            "groups": sorted({group for row in rows for group in row.groups}),
            "devices": devices,
            "differing": differing,
            "events": [event for event in events if event.device in names][:_EVENTS],
            "faults": faults,
        }

    def device(self, parameters: Parameters) -> Data:
        """`status` is the last one that the agent reported; `summary` gives the device's current state."""
        snapshot = self._last_known.completed(self._monitor.snapshot(parameters["name"]))
        span = parameters.get("span") or "1h"
        if span not in SPANS_S:
            raise UsageError(f"there is no span {span!r:.60}", hint=f"Choose from {', '.join(SPANS_S)}.")
        name, status, since_unix_s = snapshot.name, last_known(snapshot), time.time() - SPANS_S[span]
        models = [model.name for model in status.models]
        reachable = snapshot.answer and not self._monitor.source.origin
        details = self._details.read(name, models) if reachable else self._details.known(name)
        series, faults = self._series(name, since_unix_s)
        events, summary = self._history.events(name, MAX_EVENTS), row_of(snapshot, self._monitor.interval_s)
        deployments = deployments_of(status.models, details.histories, events)
        return {
            "summary": summary,
            "status": status,
            "details": details,
            "differing": differing_models(self._rows()).get(name, set()),
            "span": span,
            "spans": list(SPANS_S),
            "series": series,
            "faults": faults,
            "deployments": [one for one in deployments if one.unix_s >= since_unix_s],
            "events": events[:_EVENTS],
        }

    def models(self, parameters: Parameters) -> Data:
        rows = self._rows()
        return {"models": list(spreads_of(rows).values()), "unknown_devices": _unknown_devices(rows)}

    def model(self, parameters: Parameters) -> Data:
        rows, name = self._rows(), parameters["name"]
        spreads = spreads_of(rows)
        if name not in spreads:
            raise NotFoundError(f"no device is known to have a model named {name!r:.200}", hint=suggest(name, spreads))
        placements, paging = _page_of(spreads[name].placements, parameters)
        page = {"placements": placements, "paging": paging, "spread": spreads[name]}
        return _fields_of(spreads[name]) | page | {"unknown_devices": _unknown_devices(rows)}

    def rollouts(self, parameters: Parameters) -> Data:
        faults: list[EdgehaulError] = []
        rollouts = RolloutStore(self._home).recent(_ROLLOUTS, faults.append)
        return {"rollouts": rollouts, "faults": list(map(str, faults)), "limit": _ROLLOUTS}

    def rollout(self, parameters: Parameters) -> Data:
        serving = {row.name: row.models for row in self._rows()}
        return {"rollout": RolloutStore(self._home).get(parameters["id"]), "serving": serving}

    def sessions(self, parameters: Parameters) -> Data:
        faults: list[EdgehaulError] = []
        sessions = SessionStore(self._home).recent(_SESSIONS, on_unreadable=faults.append)
        return {"sessions": sessions, "faults": list(map(str, faults)), "limit": _SESSIONS}

    def session(self, parameters: Parameters) -> Data:
        return {"session": SessionStore(self._home).get(parameters["id"])}

    def compare(self, parameters: Parameters) -> Data:
        if not (parameters.get("baseline") and parameters.get("candidate")):
            raise UsageError("a comparison needs two sessions", hint="Give ?baseline=ID&candidate=ID.")
        store = SessionStore(self._home)
        return {"comparison": compare(store.get(parameters["baseline"]), store.get(parameters["candidate"]))}

    def _series(self, name: str, since_unix_s: float) -> tuple[list[Series], list[str]]:
        """Return the series to chart, and any messages that explain why there are none."""
        if self._monitor.source.origin and self._monitor.fault:
            return [], ["There are no charts until Prometheus answers."]
        try:
            kept = self._monitor.source.series(name, since_unix_s)
        except EdgehaulError as error:
            return [], [str(error)]
        return self._history.series(name, since_unix_s) if kept is None else kept, []

    def _rows(self) -> list[Row]:
        snapshots = map(self._last_known.completed, self._monitor.snapshots())
        return [row_of(snapshot, self._monitor.interval_s) for snapshot in snapshots]


def document_of(data: Data) -> Data:
    """Return a page's data as `/api` serves it. Sessions have the same shape as in `deploy sessions --json`."""
    match data:
        case {"sessions": sessions, "faults": faults}:
            return listing_json(sessions) | ({"faults": faults} if faults else {})
        case {"session": session}:
            return session_json(session)
        case {"comparison": comparison}:
            return comparison_json(comparison)
    return {key: value for key, value in data.items() if key not in _FOR_TEMPLATES}


def _page_of(rows: Sequence[T], parameters: Parameters) -> tuple[Sequence[T], dict[str, int]]:
    """Return one page of rows. A page number past the end gives the last page, because a live list may shrink."""
    number, pages = parameters.get("page") or "1", max(ceil(len(rows) / ROWS_PER_PAGE), 1)
    if not re.fullmatch("[1-9][0-9]{0,8}", number):
        raise UsageError(f"there is no page {number!r:.60}", hint=f"Give a number from 1 to {pages}.")
    page = min(int(number), pages)
    return rows[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE], {"page": page, "pages": pages, "rows": len(rows)}


def _unknown_devices(rows: Sequence[Row]) -> list[str]:
    """Return the devices that may have any model, as nothing was ever heard from them."""
    return [row.name for row in in_order(rows, "name") if not row.models_known]


def _fields_of(record: Any) -> Data:
    return {field.name: getattr(record, field.name) for field in fields(record)}
