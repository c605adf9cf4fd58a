"""Decides from a device's Python and its installed libraries what must be sent to it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from edgehaul.install.libraries import LIBRARIES, NUMPY, ONNXRUNTIME
from edgehaul.state.inventory import DeviceConfig
from edgehaul_core.backend_specs import ARM32_BACKEND, BACKENDS, BackendSpec, Library
from edgehaul_core.errors import InstallError

OLDEST_PYTHON = (3, 9)
WHEEL_MACHINES = ("aarch64", "x86_64")
# A 32-bit system may run on a 64-bit kernel. The armv6l of a Pi Zero or Pi 1 is too old for any wheel.
_ARM32_MACHINES = ("armv7l", "armv8l", "aarch64")
# The manylinux levels that uv can resolve for.
_GLIBC_MINORS = (17, 28, *range(31, 41))


@dataclass(frozen=True)
class Platform:
    """What the probe found on a device. `providers` are those of the device's own ONNX Runtime.

    In `modules`, a version is None if the module is absent, and empty if it fails to import.
    """

    machine: str
    python: str
    glibc: str | None
    system: str = "Linux"
    pointer_bits: int = 64
    disk_free_bytes: int | None = None
    modules: dict[str, str | None] = field(default_factory=dict)
    installed_libraries: str | None = None
    installed_backends: tuple[str, ...] = ()
    providers: tuple[str, ...] = ()

    def __str__(self) -> str:
        libc = f"glibc {self.glibc}" if self.glibc else "no glibc"
        return f"{self.machine} ({self.pointer_bits}-bit), Python {self.python}, {libc}"

    @property
    def wheel_tag(self) -> str | None:
        """uv's name for the platform, or None where no wheels are published."""
        if self.machine not in WHEEL_MACHINES or self.pointer_bits != 64 or self.glibc is None:
            return None
        minors = [minor for minor in _GLIBC_MINORS if (2, minor) <= _numbers(self.glibc)]
        return f"{self.machine}-manylinux_2_{minors[-1]}" if minors else None

    def arm32_tag(self, library: Library) -> str | None:
        """pip's name for the platform, if it is 32-bit ARM and `library` has wheels for it."""
        is_arm32 = self.pointer_bits == 32 and self.machine in _ARM32_MACHINES
        if is_arm32 and library.arm32_glibc and _numbers(self.glibc or "") >= _numbers(library.arm32_glibc):
            return f"manylinux_{library.arm32_glibc.replace('.', '_')}_armv7l"
        return None

    def has_wheel(self, library: Library) -> bool:
        return library.pure or bool(self.wheel_tag or self.arm32_tag(library))


@dataclass(frozen=True)
class InstallPlan:
    """`reused` maps the distributions that the device has to their versions. `imports` must all work there.

    `backends` are those whose runtimes the next upgrade must provide too. The `standalone` libraries are
    fetched one by one, and are not among the `requirements`. `default_backend` is set if the device's own must change.
    """

    platform: Platform
    requirements: tuple[str, ...]
    reused: dict[str, str]
    imports: tuple[str, ...]
    warnings: tuple[str, ...]
    backends: tuple[str, ...]
    standalone: tuple[Library, ...] = ()
    default_backend: str | None = None


def plan_for(
    platform: Platform, backends: Sequence[str] = (), default_backend: str = "cpu", *, unasked: bool = True
) -> InstallPlan:
    """Plan the install. Raises InstallError, saying what to install, if the agent or one of `backends` cannot run.

    The default back end and those of earlier installs only cause warnings, so that they cannot block an upgrade.
    With `unasked`, a 32-bit ARM board also gets the one back end that has wheels for it.
    """
    _require_supported(platform)
    is_arm32 = unasked and all(map(platform.arm32_tag, BACKENDS[ARM32_BACKEND].libraries))
    asked = sorted({*backends, default_backend, *platform.installed_backends, *[ARM32_BACKEND] * is_arm32})
    obstacles = {name: error for name in asked if (error := _obstacle(platform, name))}
    for name in backends:
        if name in obstacles:
            raise obstacles[name]
    specs = [BACKENDS[name] for name in asked if name not in obstacles]
    runtimes = [library for spec in specs if not _has_vendor_build(platform, spec) for library in spec.libraries]
    used = list(dict.fromkeys([*LIBRARIES, *runtimes]))
    reused = {library: version for library in used if (version := _own_version(platform, library))}
    own_numpy = _numbers(reused.get(NUMPY, ""))
    if any(own_numpy < _numbers(library.oldest_numpy) for library in runtimes if library not in reused):
        reused.pop(NUMPY, None)
    wanted = [library for library in used if library not in reused]
    warnings = [str(error) for error in obstacles.values()]
    if platform.wheel_tag is None:
        absent = [library for library in wanted if not platform.has_wheel(library)]
        _require_optional(platform, absent)
        if is_arm32 and ONNXRUNTIME in absent:
            absent.remove(ONNXRUNTIME)
        warnings += [f"the device has no {library.distribution}, so {library.lacking}" for library in absent]
        wanted = [library for library in wanted if platform.has_wheel(library)]
    elif ONNXRUNTIME in wanted and (version := platform.modules.get(ONNXRUNTIME.module)) is not None:
        fault = f"{version} is too old" if version else "does not import"
        warnings.append(f"the device's own onnxruntime {fault}, so the agent brings its own")
    # ONNX Runtime before 1.19 claims to work with NumPy 2, and does not. An old glibc gets no later one.
    old_glibc = platform.glibc is not None and _numbers(platform.glibc) < (2, 28)
    capped = _numbers(reused[ONNXRUNTIME]) < (1, 19) if ONNXRUNTIME in reused else old_glibc
    standalone = tuple(library for library in wanted if library.standalone or platform.arm32_tag(library))
    replaces_default = is_arm32 and default_backend == DeviceConfig.backend and ONNXRUNTIME not in reused
    return InstallPlan(
        platform,
        tuple(
            library.requirement + ",<2" * (capped and library == NUMPY)
            for library in wanted
            if library not in standalone
        ),
        {library.distribution: version for library, version in reused.items()},
        tuple(library.imported_by or library.module for library in used if library in reused or library in wanted),
        tuple(warnings),
        tuple(name for name in asked if (spec := BACKENDS.get(name)) and spec.libraries),
        standalone,
        ARM32_BACKEND if replaces_default else None,
    )


def _require_supported(platform: Platform) -> None:
    if platform.system != "Linux":
        raise InstallError(f"the agent runs on Linux, and the device runs {platform.system}")
    if _numbers(platform.python) < OLDEST_PYTHON:
        raise InstallError(
            f"the device has Python {platform.python}, and the agent needs 3.9 or later",
            hint="Install one there (sudo apt install python3.9), and name it with --python or the `python` key.",
        )


def _own_version(platform: Platform, library: Library) -> str | None:
    version = platform.modules.get(library.module)
    if not version or _numbers(version) < _numbers(library.oldest):
        return None
    return None if library.below and _numbers(version) >= _numbers(library.below) else version


def _has_vendor_build(platform: Platform, spec: BackendSpec) -> bool:
    return spec.vendor_build is not None and spec.vendor_build.provider in platform.providers


def _obstacle(platform: Platform, backend: str) -> InstallError | None:
    """Return the error that explains why the back end's runtime cannot be installed, or None if it can."""
    spec = BACKENDS.get(backend)
    if spec is None:
        return InstallError(f"this host has no working {backend} back end", hint="Install or repair its plug-in here.")
    if _has_vendor_build(platform, spec):
        return None
    vendor = spec.vendor_build and f"Install {spec.vendor_build.description} there, and run `deploy agent install`."
    if vendor and not spec.libraries:
        return InstallError(f"the {backend} back end needs a vendor's runtime, which the device lacks", hint=vendor)
    for library in spec.libraries:
        if _numbers(platform.python) < _numbers(library.oldest_python):
            return InstallError(
                f"the {backend} back end would use {library.distribution}, which needs Python {library.oldest_python}, "
                f"and the device has {platform.python}",
                hint=vendor or "Install a later one there, and name it with --python or the `python` key.",
            )
        if not platform.has_wheel(library) and not _own_version(platform, library):
            return InstallError(
                f"the {backend} back end needs {library.distribution}, which has no wheels for {platform}",
                hint="Use a 64-bit system with glibc, or build it for the device's Python.",
            )
    return None


def _require_optional(platform: Platform, absent: list[Library]) -> None:
    if needed := [library for library in absent if library.lacking is None]:
        names = ", ".join(f"{library.distribution} {library.oldest} or later" for library in needed)
        packages = " ".join(library.debian for library in absent if library.debian)
        raise InstallError(
            f"no wheels are published for {platform}, and the device lacks {names}",
            hint=f"Install them there and try again; on Debian 12: sudo apt install {packages}",
        )


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
