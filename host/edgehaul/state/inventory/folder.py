"""The inventory folder."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from edgehaul.state.inventory.device_file import DeviceConfig, read_device_file
from edgehaul_core.errors import ConfigError, ConflictError, NotFoundError
from edgehaul_core.files import replacing
from edgehaul_core.suggestions import suggest

LOCAL = "local"
"""The device that exists without a file."""
_TEXT = ".txt"


class Inventory:
    """The folder as it was when first read. Device and group names match in any letter case."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        return [name_of(path) for paths in self._files.values() for path in paths[:1]]

    def get(self, name: str) -> DeviceConfig:
        if _key(name) == LOCAL and LOCAL not in self._files:
            return DeviceConfig(LOCAL)
        path = self.path_of(name)
        if path.suffix.casefold() == _TEXT:
            raise ConfigError(f"{path} has {_TEXT} after .toml", hint=f"Rename it to {path.stem}.")
        return read_device_file(name_of(path), path)

    def path_of(self, name: str) -> Path:
        paths = self._files.get(_key(name))
        if not paths and _key(name) == LOCAL:
            raise NotFoundError(
                "`local` is built in and has no device file", hint="`deploy remove` deletes its models."
            )
        if not paths:
            hint = suggest(name, {*self.names(), LOCAL}) + " `deploy device add` adds one."
            raise NotFoundError(f"there is no device file for {name!r} in {self.folder}", hint=hint)
        if len(paths) > 1:
            raise ConfigError(f"{paths[0]} and {paths[1]} name the same device", hint="Rename or delete one.")
        return paths[0]

    def select(self, devices: Sequence[str], groups: Sequence[str], everything: bool) -> list[str]:
        """Return the selected names without duplicates. An unknown name is kept, so that only that device fails."""
        names = [*devices, *(self.names() if everything else ())]
        configs = self._configs if groups else []
        for group in groups:
            members = [config.name for config in configs if _key(group) in map(_key, config.groups)]
            if not members:
                known = {group for config in configs for group in config.groups}
                raise NotFoundError(f"no device is in the group {group!r}", hint=suggest(group, known))
            names += members
        spelling = {_key(name): name for name in (LOCAL, *self.names())}
        return list(dict.fromkeys(spelling.get(_key(name), name) for name in names))

    def spelled(self, names: Sequence[str]) -> list[str]:
        """Return the names as the inventory spells them, without reading their files. An unknown name is an error."""
        return [LOCAL if _key(name) == LOCAL else name_of(self.path_of(name)) for name in names]

    def with_direct_port(self) -> list[str]:
        """Return the devices that have an address, and those whose file is too broken to tell."""
        found = []
        for name in self.names():
            with suppress(ConfigError):
                if self.get(name).address is None:
                    continue
            found.append(name)
        return found

    def require_free(self, name: str) -> None:
        if _key(name) in self._files:
            raise ConflictError(f"{self._files[_key(name)][0]} exists already", hint="Edit it, or remove the device.")

    def add(self, config: DeviceConfig) -> Path:
        import tomlkit  # Only writing needs it.

        self.require_free(config.name)
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{config.name}.toml"
        with replacing(path) as draft:
            draft.write_text(tomlkit.dumps({"backend": config.backend, **config.keys()}), encoding="utf-8")
        self._files[_key(config.name)] = [path]
        vars(self).pop("_configs", None)
        return path

    def set_backend(self, name: str, backend: str) -> None:
        """Change that one key, and keep the file's comments and layout."""
        import tomlkit

        path = self.path_of(name).resolve()
        document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
        document["backend"] = backend
        with replacing(path) as draft:
            draft.write_text(tomlkit.dumps(document), encoding="utf-8")
        vars(self).pop("_configs", None)

    def remove(self, name: str) -> None:
        self.path_of(name).unlink()
        del self._files[_key(name)]
        vars(self).pop("_configs", None)

    @cached_property
    def _configs(self) -> list[DeviceConfig]:
        return [self.get(name) for name in self.names()]

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for path in sorted(self.folder.glob("[!.]*.[tT][oO][mM][lL]")):
            files.setdefault(_key(path.stem), []).append(path)
        # Notepad appends .txt, and Windows hides it. Skipping such a file would leave a device out of a rollout.
        for path in sorted(self.folder.glob("[!.]*.[tT][oO][mM][lL].[tT][xX][tT]")):
            files.setdefault(_key(name_of(path)), [path])
        return files


def name_of(path: Path) -> str:
    """Return the name of the device that an inventory file describes."""
    return (path.with_suffix("") if path.suffix.casefold() == _TEXT else path).stem.strip()


def _key(name: str) -> str:
    return name.strip().casefold()
