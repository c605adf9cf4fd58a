"""The fleet file: which models run where."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from edgehaul.compiler.formats.onnx_folder import default_name
from edgehaul.fleet import option_keys as keys
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.release.options import PushOptions
from edgehaul.state.inventory import Inventory
from edgehaul.state.inventory.toml_file import Reader, read_keys, read_toml, several, text, within
from edgehaul_core.errors import ConfigError, NotFoundError, UsageError
from edgehaul_core.manifest import require_model_name
from edgehaul_core.messages import MAX_MODELS_TOGETHER
from edgehaul_core.registry.address import is_address

MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class FleetEntry:
    """One `[[model]]`, which is one push. `place` is its position in the file, for messages."""

    place: str
    name: str
    file: Path
    devices: tuple[str, ...]
    push: PushOptions
    rollout: RolloutOptions


def read_fleet_file(path: Path, inventory: Inventory) -> list[FleetEntry]:
    """The entries, in the file's order. No device is contacted. Raises ConfigError."""
    document, folder = read_toml(path, "fleet file", MAX_FILE_BYTES), path.absolute().parent
    readers = entry_readers(folder, inventory)
    with within(path, ConfigError):
        sections = read_keys(document, {"rollout": partial(_defaults, folder), "model": several(lambda table: table)})
        if not sections.get("model"):
            raise UsageError("it lists no model", hint="Start each with a line that says [[model]].")
    entries: list[FleetEntry] = []
    claimed: dict[tuple[str, str], int] = {}
    for number, table in enumerate(sections["model"], 1):
        place = f"{path}: [[model]] {number}"
        with within(place, ConfigError):
            entry = _entry(place, {**sections.get("rollout", {}), **read_keys(table, readers)})
            for device in entry.devices:
                if (first := claimed.setdefault((device, entry.name), number)) != number:
                    raise UsageError(
                        f"the device {device!r} gets a model named {entry.name!r} from [[model]] {first} already",
                        hint="Give one of them another `name`, or other devices.",
                    )
        entries.append(entry)
    for device, count in Counter(device for device, _ in claimed).items():
        if count > MAX_MODELS_TOGETHER:
            raise ConfigError(f"{path} gives {device!r} {count} models, and the limit is {MAX_MODELS_TOGETHER}")
    return entries


def without(entries: Sequence[FleetEntry], excluded: Sequence[str]) -> list[FleetEntry]:
    """The entries as if the file did not cover the `excluded` devices."""
    left = [replace(each, devices=tuple(name for name in each.devices if name not in excluded)) for each in entries]
    if not any(each.devices for each in left):
        raise NotFoundError("--exclude leaves no device", hint="Exclude fewer.")
    return [each for each in left if each.devices]


def _model_file(folder: Path, value: Any) -> Path:
    if is_address(text(value)):
        raise UsageError(
            "a fleet file names files, not a registry's tags", hint="Use `deploy push` or `deploy follow`."
        )
    return keys.existing_path(folder, value)


def entry_readers(folder: Path, inventory: Inventory) -> dict[str, Reader]:
    """A reader for every key of a `[[model]]`. The keys that select devices are read as lists of device names."""
    return {
        "file": partial(_model_file, folder),
        "devices": lambda value: [inventory.get(name).name for name in several(text)(value)],
        "groups": lambda value: inventory.select([], several(text)(value), False),
        "all": lambda value: [inventory.get(name).name for name in inventory.select([], [], keys.switch(value))],
        "exclude": lambda value: inventory.spelled(several(text)(value)),
        **keys.push_readers(folder),
        **keys.rollout_readers(folder),
    }


def _defaults(folder: Path, table: Any) -> dict[str, Any]:
    values = read_keys(table, keys.rollout_readers(folder))
    keys.rollout_options(values)
    return values


def _entry(place: str, values: Mapping[str, Any]) -> FleetEntry:
    if "file" not in values:
        raise UsageError("the key 'file' is missing", hint='Name the model, as in file = "models/net.onnx".')
    devices = tuple(dict.fromkeys(name for key in ("devices", "groups", "all") for name in values.get(key, ())))
    if not devices:
        raise UsageError("it covers no device", hint="Give `groups`, `devices` or all = true; `local` is this machine.")
    excluded = values.get("exclude", ())
    if both := [name for name in values.get("devices", ()) if name in excluded]:
        raise UsageError(f"`devices` and `exclude` both name {both[0]!r}", hint="Leave one out.")
    if not (devices := tuple(name for name in devices if name not in excluded)):
        raise UsageError("`exclude` leaves it no device", hint="Exclude fewer, or remove the entry.")
    name = values.get("name", default_name(values["file"]))
    require_model_name(name)
    push = keys.push_options({**values, "name": name})
    return FleetEntry(place, name, values["file"], devices, push, keys.rollout_options(values))
