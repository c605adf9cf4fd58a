"""The fleet's table, again and again: in place on a terminal, and one after another in a pipe."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rich.live import Live
from rich.text import Text

from edgehaul.cli import terminal
from edgehaul.cli.reporting import verdict_of
from edgehaul.cli.views.status import fleet_lines, summary
from edgehaul.fleet.monitoring.snapshot import STALE_S, Sighting
from edgehaul_core.errors import UnreachableError

if TYPE_CHECKING:
    from edgehaul.fleet.monitoring.monitor import Monitor

_REDRAW_S = 1.0


def watch(monitor: Monitor, as_json: bool) -> None:
    """Goes on until it is interrupted."""
    interval_s, stale_s = monitor.interval_s, monitor.interval_s + STALE_S
    if as_json:
        for sightings in _rounds(monitor, interval_s):
            error = {"error": warning} if (warning := monitor.warning) else {}
            document = {"unix_s": time.time(), **error, "devices": list(map(entry_of, sightings))}
            terminal.print_json(document, indent=None)
    elif terminal.out.is_interactive:
        with Live(console=terminal.out, auto_refresh=False) as live:
            for sightings in _rounds(monitor, min(interval_s, _REDRAW_S)):
                lines = _frame(sightings, stale_s, monitor.warning, terminal.out.height)
                live.update(Text("\n").join(_cropped(lines, terminal.out.height, len(sightings))), refresh=True)
    else:
        for sightings in _rounds(monitor, interval_s):
            terminal.show([*_frame(sightings, stale_s, monitor.warning), Text()])


def _rounds(monitor: Monitor, pause_s: float) -> Iterator[list[Sighting]]:
    while True:
        yield monitor.sightings()
        time.sleep(pause_s)


def _frame(sightings: list[Sighting], stale_s: float, warning: str | None, most: int | None = None) -> list[Text]:
    """Only the first `most` devices are laid out, as thousands would take longer than a redraw."""
    title = terminal.text(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {summary(sightings)}")
    banner = [terminal.text(f"error: {warning}", "bold red")] if warning else []
    if warning and not sightings:
        return banner
    return [*banner, title, *fleet_lines(sightings[:most], terminal.out.width, stale_s)]


def _cropped(lines: list[Text], height: int, devices: int) -> list[Text]:
    if len(lines) <= height:
        return lines
    more = f"{len(lines) - height + 1} more lines" + f" and {devices - height} more devices" * (devices > height)
    return [*lines[: height - 1], terminal.text(f"{more}; --group shows fewer", "dim")]


def entry_of(sighting: Sighting) -> dict[str, Any]:
    """As in `status --json`, with the age of the agent's last answer, and that answer if it gives none now."""
    status = asdict(sighting.status) if sighting.status else {"state": sighting.state, "reasons": []}
    lost = sighting.status and not sighting.answer
    verdict = verdict_of(UnreachableError("; ".join(status["reasons"]))) if lost else {"ok": bool(sighting.answer)}
    last_known = asdict(sighting.last_good) if sighting.last_good and not sighting.answer else None
    seen = {"groups": sighting.groups, "age_s": sighting.age_s, "last_known": last_known}
    return {"device": sighting.name, **verdict, **status, **seen}
