"""Devices: their files, their health and their logs."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from datetime import datetime
from typing import Any

from edgehaul.cli import terminal
from edgehaul.fleet.membership import Added
from edgehaul.fleet.status import DeviceStatus
from edgehaul.inventory import DeviceConfig
from edgehaul.provisioning.installer import Installed
from edgehaul_core.files import format_size
from edgehaul_core.readings import GPU, LOAD_PERCENT, NPU, TEMPERATURE_C, Hardware, Telemetry, part_of
from edgehaul_core.reports import DEGRADED, HEALTHY, UNREACHABLE, LogLine

_WORST_FIRST = (UNREACHABLE, DEGRADED, HEALTHY)
_STALE_S = 15


def show_configs(results: list[tuple[str, DeviceConfig]]) -> None:
    rows = [
        (name, "this machine" if c.is_local else c.ssh, c.address, c.backend, ", ".join(c.groups) or None)
        for name, c in results
    ]
    terminal.table(("DEVICE", "WHERE", "DIRECT PORT", "BACKEND", "GROUPS"), rows)


def show_added(device: str, added: Added) -> None:
    if added.installed:
        show_installed(device, added.installed)
    terminal.say(f"{device}: added as {added.file}")


def added_to_json(added: Added) -> dict[str, Any]:
    return {"file": str(added.file), **(asdict(added.installed) if added.installed else {})}


def show_installed(device: str, installed: Installed) -> None:
    where = f" on {installed.platform} (sent {format_size(installed.sent_bytes)})" if installed.platform else ""
    terminal.say(f"{device}: agent {installed.version} is running{where}", "bold")
    terminal.say(f"  {installed.note}", "yellow" if installed.platform and not installed.survives_reboot else "")
    if installed.platform:
        way = f"directly at {installed.address}, under mutual TLS" if installed.address else "through SSH"
        terminal.say(f"  it is reached {way}")
    if installed.reused:
        terminal.say(f"  it uses the device's own {', '.join(map(' '.join, installed.reused.items()))}")


def show_statuses(results: list[tuple[str, DeviceStatus]]) -> None:
    results = sorted(results, key=lambda result: _WORST_FIRST.index(result[1].state))
    rows = [
        (
            name,
            status.state,
            _temperature(status.telemetry or Telemetry()),
            _accelerator_load(status.telemetry or Telemetry()),
            _size(status.memory_available_bytes),
            _size(status.disk_free_bytes),
            ", ".join(f"{m.name} v{m.version}{' (simulated)' * m.simulated}" for m in status.models) or None,
        )
        for name, status in results
    ]
    terminal.table(("DEVICE", "STATE", "TEMP", "LOAD", "FREE MEM", "FREE DISK", "MODELS"), rows)
    kinds: dict[str, list[str]] = {}
    for name, status in results:
        if status.agent:
            kinds.setdefault(", ".join([*_hardware(status.hardware), f"agent {status.agent.version}"]), []).append(name)
    if kinds:
        terminal.say("")
        terminal.table(("DEVICE", "HARDWARE"), [(", ".join(names), kind) for kind, names in kinds.items()])
    for name, status in results:
        for reason in status.reasons:
            terminal.say(f"{name}: {reason}", "yellow")
        telemetry = status.telemetry or Telemetry()
        for condition in telemetry.conditions:
            if not condition.degrading:
                terminal.say(f"{name}: {condition.text}", "dim")
        if telemetry.age_s > _STALE_S:
            terminal.say(f"{name}: some readings are {telemetry.age_s:.0f} s old", "dim")


def show_logs(results: list[tuple[str, list[LogLine]]]) -> None:
    for device, lines in results:
        prefix = f"{device} " if len(results) > 1 else ""
        for line in lines:
            when = datetime.fromtimestamp(line.unix_s).strftime("%Y-%m-%d %H:%M:%S")
            for part in line.text.splitlines():
                text = f"{prefix}{when} {line.level:7} {f'{line.model}: ' if line.model else ''}{part}"
                terminal.say(text, "" if line.level == "info" else "yellow")


def _temperature(telemetry: Telemetry) -> str | None:
    hottest = telemetry.highest(TEMPERATURE_C)
    return f"{hottest.value:.0f} °C" if hottest else None


def _accelerator_load(telemetry: Telemetry) -> str | None:
    busiest = telemetry.highest(LOAD_PERCENT, GPU, NPU)
    return f"{part_of(busiest.source)} {busiest.value:.0f}%" if busiest else None


def _hardware(hardware: Hardware | None) -> list[str]:
    if hardware is None:
        return []
    cores: Counter[str] = Counter()
    for group in hardware.cores:
        cores[group.name] += len(group.cores)
    accelerators = Counter(accelerator.name for accelerator in hardware.accelerators)
    counted = [f"{count} x {name}" if count > 1 else name for name, count in (cores + accelerators).items()]
    return [hardware.board, *counted] if hardware.board else counted


def _size(size_bytes: int | None) -> str | None:
    return None if size_bytes is None else format_size(size_bytes)
