"""The versions of Rockchip's toolkit and runtime, which are released together under one number."""

from __future__ import annotations

import re

from edgehaul_core.errors import UnsupportedModelError

TOOLKIT_VERSION = "2.5.0"
GET_RUNTIME = (
    "Copy librknnrt.so from rknpu2/runtime/Linux/librknn_api in Rockchip's SDK "
    "(https://github.com/airockchip/rknn-toolkit2) to /usr/lib or ~/.local/lib on the device. "
    "It comes under Rockchip's RKNN SDK License."
)


def runtime_name(version: str) -> str:
    """For `Capabilities.runtime`, from which `require_runtime_for` reads the version back."""
    return f"librknnrt {version}".strip()


def require_runtime_for(toolkit_version: str, runtime: str) -> None:
    """Refuse a model from a toolkit that is newer than `runtime`. An unknown version refuses nothing.

    An older runtime only prints a warning, and then may fail, or compute wrongly.
    """
    name, _, version = runtime.partition(" ")
    if name == runtime_name("") and () < _numbers(version) < _numbers(toolkit_version):
        raise UnsupportedModelError(
            f"a model from rknn-toolkit2 {toolkit_version} needs a runtime at least as new, "
            f"and the device has {runtime}",
            hint=f"Upgrade it, or push an .rknn that an older toolkit has built. {GET_RUNTIME}",
        )


def _numbers(version: str) -> tuple[int, ...]:
    found = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", version)
    return tuple(map(int, found.groups())) if found else ()
