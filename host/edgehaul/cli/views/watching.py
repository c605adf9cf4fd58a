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
from edgehaul.fleet.monitoring.snapshot import STALE_S, DeviceSnapshot
from edgehaul_core.errors import UnreachableError

if TYPE_CHECKING:
    from edgehaul.fleet.monitoring.monitor import Monitor

_REDRAW_S = 1.0


def watch(monitor: Monitor, as_json: bool) -> None:
    """Goes on until it is interrupted."""
    interval_s, stale_s = monitor.interval_s, monitor.interval_s + STALE_S
    if as_json:
        for snapshots in _rounds(monitor, interval_s):
            error = {"error": warning} if (warning := monitor.warning) else {}
            document = {"unix_s": time.time(), **error, "devices": list(map(entry_of, snapshots))}
            terminal.print_json(document, indent=None)
    elif terminal.out.is_interactive:
        with Live(console=terminal.out, auto_refresh=False) as live:
            for snapshots in _rounds(monitor, min(interval_s, _REDRAW_S)):
                lines = _frame(snapshots, stale_s, monitor.warning, terminal.out.height)
                live.update(Text("\n").join(_cropped(lines, terminal.out.height, len(snapshots))), refresh=True)
    else:
        for snapshots in _rounds(monitor, interval_s):
            terminal.show([*_frame(snapshots, stale_s, monitor.warning), Text()])


def _rounds(monitor: Monitor, pause_s: float) -> Iterator[list[DeviceSnapshot]]:
    while True:
        yield monitor.snapshots()
        time.sleep(pause_s)


def _frame(snapshots: list[DeviceSnapshot], stale_s: float, warning: str | None, most: int | None = None) -> list[Text]:
    """Only the first `most` devices are laid out, as thousands would take longer than a redraw."""
    title = terminal.text(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {summary(snapshots)}")
    banner = [terminal.text(f"error: {warning}", "bold red")] if warning else []
    if warning and not snapshots:
        return banner
    return [*banner, title, *fleet_lines(snapshots[:most], terminal.out.width, stale_s)]


def _cropped(lines: list[Text], height: int, devices: int) -> list[Text]:
    if len(lines) <= height:
        return lines
    more = f"{len(lines) - height + 1} more lines" + f" and {devices - height} more devices" * (devices > height)
    return [*lines[: height - 1], terminal.text(f"{more}; --group shows fewer", "dim")]


def entry_of(snapshot: DeviceSnapshot) -> dict[str, Any]:
    """As in `status --json`, with the age of the agent's last answer, and that answer if it gives none now."""
    status = asdict(snapshot.status) if snapshot.status else {"state": snapshot.state, "reasons": []}
    lost = snapshot.status and not snapshot.answer
    verdict = verdict_of(UnreachableError("; ".join(status["reasons"]))) if lost else {"ok": bool(snapshot.answer)}
    last_known = asdict(snapshot.last_good) if snapshot.last_good and not snapshot.answer else None
    seen = {"groups": snapshot.groups, "age_s": snapshot.age_s, "last_known": last_known}
    return {"device": snapshot.name, **verdict, **status, **seen}
