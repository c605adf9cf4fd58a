"""The host's back-end plug-ins, as files to send with the agent's code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from edgehaul_core.backend_plugins import Plugin, find_plugins
from edgehaul_core.backend_specs import BUILT_IN, BackendSpec, load_plugin
from edgehaul_core.errors import BackendError, InstallError

_COMPILED = (".so", ".pyd", ".dylib")


@dataclass(frozen=True)
class PluginFiles:
    """`files` are named as in site-packages. There is a warning for each plug-in that was left out."""

    files: dict[str, bytes]
    warnings: tuple[str, ...]


def gather_plugins(required: Sequence[str] = ()) -> PluginFiles:
    """Collect every working plug-in's files. A broken plug-in raises its error only if it is `required`."""
    files, warnings = dict[str, bytes](), []
    for name, plugins in find_plugins().items():
        try:
            files |= _files_of(plugins[0], load_plugin(name, plugins))
        except (BackendError, InstallError) as error:
            if name in required and name not in BUILT_IN:
                raise
            warnings.append(f"a plug-in was left out: {error.message}")
    return PluginFiles(files, tuple(warnings))


def _files_of(plugin: Plugin, spec: BackendSpec) -> dict[str, bytes]:
    distribution, name = plugin.distribution, plugin.distribution_name
    paths = {relative: path for relative, path in _code_of(plugin, spec) if "__pycache__" not in relative.split("/")}
    if compiled := [relative for relative in paths if relative.endswith(_COMPILED)]:
        raise InstallError(
            f"the plug-in {name} holds code that was compiled for this host ({compiled[0]})",
            hint="Move it to a wheel of its own, and name that in the specification's `libraries`.",
        )
    try:
        files = {relative: path.read_bytes() for relative, path in paths.items()}
    except OSError as error:
        raise InstallError(f"the plug-in {name} cannot be read: {error}", hint="Install it again.") from error
    info = f"{name.replace('-', '_')}-{distribution.version}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {distribution.version}\n".encode()
    files[f"{info}/entry_points.txt"] = (distribution.read_text("entry_points.txt") or "").encode()
    return files


def _code_of(plugin: Plugin, spec: BackendSpec) -> Iterator[tuple[str, Path]]:
    """Yield the plug-in's files in site-packages. An editable install lists no code, so its packages are searched."""
    installed = set()
    for file in plugin.distribution.files or ():
        top = file.parts[0].removesuffix(".py").partition(".cpython")[0]
        if top.isidentifier() and not top.startswith("__editable__"):
            installed.add(top)
            yield file.as_posix(), Path(file.locate())
    packages = {module.partition(".")[0] for module in (plugin.entry_point.module, spec.module)}
    for package in sorted(packages - installed - {"edgehaul_agent"}):
        found = find_spec(package)
        if found and found.submodule_search_locations:
            for folder in map(Path, found.submodule_search_locations):
                files = (path for path in sorted(folder.rglob("*")) if path.is_file())
                yield from ((f"{package}/{path.relative_to(folder).as_posix()}", path) for path in files)
        elif found and found.origin:
            yield Path(found.origin).name, Path(found.origin)
