"""Devices: their files, their health and their logs."""

from __future__ import annotations

from datetime import datetime

from edgehaul.cli import terminal
from edgehaul.device import DeviceStatus
from edgehaul.inventory import DeviceConfig
from edgehaul_core.files import format_size
from edgehaul_core.reports import DEGRADED, HEALTHY, UNREACHABLE, LogLine

_WORST_FIRST = (UNREACHABLE, DEGRADED, HEALTHY)


def show_configs(results: list[tuple[str, DeviceConfig]]) -> None:
    rows = [(name, "this machine", config.backend, ", ".join(config.groups) or None) for name, config in results]
    terminal.table(("DEVICE", "WHERE", "BACKEND", "GROUPS"), rows)


def show_statuses(results: list[tuple[str, DeviceStatus]]) -> None:
    results = sorted(results, key=lambda result: _WORST_FIRST.index(result[1].state))
    rows = [
        (
            name,
            status.state,
            status.agent and status.agent.version,
            _size(status.memory_available_bytes),
            _size(status.disk_free_bytes),
            ", ".join(f"{m.name} v{m.version}{' (simulated)' * m.simulated}" for m in status.models) or None,
        )
        for name, status in results
    ]
    terminal.table(("DEVICE", "STATE", "AGENT", "FREE MEMORY", "FREE DISK", "MODELS"), rows)
    for name, status in results:
        for reason in status.reasons:
            terminal.say(f"{name}: {reason}", "yellow")


def show_logs(results: list[tuple[str, list[LogLine]]]) -> None:
    for device, lines in results:
        prefix = f"{device} " if len(results) > 1 else ""
        for line in lines:
            when = datetime.fromtimestamp(line.unix_s).strftime("%Y-%m-%d %H:%M:%S")
            for part in line.text.splitlines():
                text = f"{prefix}{when} {line.level:7} {f'{line.model}: ' if line.model else ''}{part}"
                terminal.say(text, "" if line.level == "info" else "yellow")


def _size(size_bytes: int | None) -> str | None:
    return None if size_bytes is None else format_size(size_bytes)
