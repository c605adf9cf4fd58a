"""Devices: their files, their agents and their logs."""

from __future__ import annotations

from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

from edgehaul.cli import terminal
from edgehaul.state.inventory import DeviceConfig
from edgehaul_core.files import format_size
from edgehaul_core.messages import LogLine

if TYPE_CHECKING:
    from edgehaul.install.installer import Installed
    from edgehaul.install.membership import Added


def show_configs(results: list[tuple[str, DeviceConfig]]) -> None:
    rows = [
        (name, "this machine" if c.is_local else c.ssh, c.address, _backend(c), ", ".join(c.groups) or None)
        for name, c in results
    ]
    terminal.table(("DEVICE", "WHERE", "DIRECT PORT", "BACKEND", "GROUPS"), rows)


def config_to_json(config: DeviceConfig) -> dict[str, Any]:
    return {key: value for key, value in asdict(config).items() if key != "name"}


def _backend(config: DeviceConfig) -> str:
    return f"{config.backend} ({config.soc})" if config.soc else config.backend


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
    if installed.new_backend:
        terminal.say(f"  its default back end is now {installed.new_backend}, because it has no ONNX Runtime")
    if installed.reused:
        terminal.say(f"  it uses the device's own {', '.join(map(' '.join, installed.reused.items()))}")


def show_logs(results: list[tuple[str, list[LogLine]]]) -> None:
    for device, lines in results:
        prefix = f"{device} " if len(results) > 1 else ""
        for line in lines:
            when = datetime.fromtimestamp(line.unix_s).strftime("%Y-%m-%d %H:%M:%S")
            for part in line.text.splitlines():
                text = f"{prefix}{when} {line.level:7} {f'{line.model}: ' if line.model else ''}{part}"
                terminal.say(text, "" if line.level == "info" else "yellow")
