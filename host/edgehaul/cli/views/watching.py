"""The fleet's table, again and again: in place on a terminal, and one after another in a pipe."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rich.live import Live
from rich.text import Text

from edgehaul.cli import terminal
from edgehaul.cli.views.status import STALE_S, fleet_lines, summary
from edgehaul.monitoring.sighting import Sighting

if TYPE_CHECKING:
    from edgehaul.monitoring.monitor import Monitor

_REDRAW_S = 1.0


def watch(monitor: Monitor, as_json: bool) -> None:
    """Goes on until it is interrupted."""
    interval_s, stale_s = monitor.interval_s, monitor.interval_s + STALE_S
    if as_json:
        for sightings in _rounds(monitor, interval_s):
            terminal.print_json({"unix_s": time.time(), "devices": list(map(_entry, sightings))}, indent=None)
    elif terminal.out.is_interactive:
        with Live(console=terminal.out, auto_refresh=False) as live:
            for sightings in _rounds(monitor, min(interval_s, _REDRAW_S)):
                live.update(Text("\n").join(_cropped(_frame(sightings, stale_s), terminal.out.height)), refresh=True)
    else:
        for sightings in _rounds(monitor, interval_s):
            terminal.show([*_frame(sightings, stale_s), Text()])


def _rounds(monitor: Monitor, pause_s: float) -> Iterator[list[Sighting]]:
    while True:
        yield monitor.sightings()
        time.sleep(pause_s)


def _frame(sightings: list[Sighting], stale_s: float) -> list[Text]:
    title = terminal.text(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {summary(sightings)}")
    return [title, *fleet_lines(sightings, terminal.out.width, stale_s)]


def _cropped(lines: list[Text], height: int) -> list[Text]:
    if len(lines) <= height:
        return lines
    return [*lines[: height - 1], terminal.text(f"{len(lines) - height + 1} more lines; --group shows fewer", "dim")]


def _entry(sighting: Sighting) -> dict[str, Any]:
    """As in `status --json`, with the age of the agent's last answer."""
    status = asdict(sighting.status) if sighting.status else {"state": sighting.state, "reasons": []}
    error = {"error": "; ".join(sighting.status.reasons)} if sighting.status and not sighting.answer else {}
    return {"device": sighting.name, "ok": sighting.answer is not None, **error, **status, "age_s": sighting.age_s}
