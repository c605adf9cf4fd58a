"""What a device's Python is, what it has, and so what must be sent to it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from edgehaul_core.errors import InstallError

OLDEST_PYTHON = (3, 9)
_WHEEL_MACHINES = ("aarch64", "x86_64")
# The manylinux levels that uv can resolve for.
_GLIBC_MINORS = (17, 28, *range(31, 41))


@dataclass(frozen=True)
class Library:
    """`oldest` is the oldest version that the agent works with. `lacking` says what an optional one's absence costs."""

    distribution: str
    module: str
    oldest: str
    debian: str | None
    lacking: str | None = None


LIBRARIES = (
    Library("grpcio", "grpc", "1.51", "python3-grpcio"),
    Library("protobuf", "google.protobuf", "4.21", "python3-protobuf"),
    Library("numpy", "numpy", "1.21", "python3-numpy"),
    Library("cryptography", "cryptography", "3.4", "python3-cryptography", "it can be reached through SSH alone"),
    Library("onnxruntime", "onnxruntime", "1.11", None, "it cannot run ONNX models"),
)


@dataclass(frozen=True)
class Platform:
    """The probe's answer. In `modules`, a version is None for what is absent and empty for what does not import."""

    machine: str
    python: str
    glibc: str | None
    system: str = "Linux"
    pointer_bits: int = 64
    disk_free_bytes: int | None = None
    modules: dict[str, str | None] = field(default_factory=dict)
    installed_libraries: str | None = None

    def __str__(self) -> str:
        libc = f"glibc {self.glibc}" if self.glibc else "no glibc"
        return f"{self.machine} ({self.pointer_bits}-bit), Python {self.python}, {libc}"

    @property
    def wheel_tag(self) -> str | None:
        """uv's name for the platform, or None where no wheels are published."""
        if self.machine not in _WHEEL_MACHINES or self.pointer_bits != 64 or self.glibc is None:
            return None
        minors = [minor for minor in _GLIBC_MINORS if (2, minor) <= _numbers(self.glibc)]
        return f"{self.machine}-manylinux_2_{minors[-1]}" if minors else None


@dataclass(frozen=True)
class Plan:
    """`reused` maps the distributions that the device has to their versions. `imports` must all work there."""

    platform: Platform
    requirements: tuple[str, ...]
    reused: dict[str, str]
    imports: tuple[str, ...]
    warnings: tuple[str, ...]


def plan_for(platform: Platform) -> Plan:
    """Raises InstallError, saying what to install, where the agent cannot run."""
    if platform.system != "Linux":
        raise InstallError(f"the agent runs on Linux, and the device runs {platform.system}")
    if _numbers(platform.python) < OLDEST_PYTHON:
        raise InstallError(
            f"the device has Python {platform.python}, and the agent needs 3.9 or later",
            hint="Install one there (sudo apt install python3.9), and name it with --python or the `python` key.",
        )
    found = {library: platform.modules.get(library.module) for library in LIBRARIES}
    reused = {lib: version for lib, version in found.items() if version and _numbers(version) >= _numbers(lib.oldest)}
    wanted = [library for library in LIBRARIES if library not in reused]
    if platform.wheel_tag is None:
        _require_optional(platform, wanted)
        warnings = [f"the device has no {library.distribution}, so {library.lacking}" for library in wanted]
        wanted = []
    else:
        warnings = [
            f"the device's own {library.distribution} {f'{version} is too old' if version else 'does not import'}, "
            "so the agent brings its own"
            for library in wanted
            if (version := found[library]) is not None and library.lacking and not library.debian
        ]
    # ONNX Runtime before 1.19 claims to work with NumPy 2, and does not. An old glibc gets no later one.
    runtime = next((version for library, version in reused.items() if library.module == "onnxruntime"), None)
    old_glibc = platform.glibc is not None and _numbers(platform.glibc) < (2, 28)
    caps = {"numpy": ",<2"} if (_numbers(runtime) < (1, 19) if runtime else old_glibc) else {}
    return Plan(
        platform,
        tuple(f"{lib.distribution}>={lib.oldest}{caps.get(lib.distribution, '')}" for lib in wanted),
        {library.distribution: version for library, version in reused.items()},
        tuple(library.module for library in LIBRARIES if library in reused or library in wanted),
        tuple(warnings),
    )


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
