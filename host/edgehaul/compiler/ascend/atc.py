"""Which atc builds a model, and for which chip."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from edgehaul_core.ascend.atc import WHERE_TO_GET, run_atc
from edgehaul_core.ascend.atc_options import AtcOptions
from edgehaul_core.ascend.toolkit import find_toolkit
from edgehaul_core.cancellation import KeepGoing, always
from edgehaul_core.errors import BackendError, UsageError

HOST, DEVICE = "host", "device"


@dataclass(frozen=True)
class Atc:
    """`run` builds the model in a temporary folder, and returns the `.om` in it. `version` is CANN's."""

    place: str
    version: str | None
    run: Callable[[AtcOptions, Path], Path] = field(compare=False)


@dataclass(frozen=True)
class Chip:
    """What a model is built for, and with. `machine` is the architecture of the processor beside the NPU."""

    soc: str
    atc: Atc
    machine: str | None = None

    def __str__(self) -> str:
        return f"atc on the {self.atc.place}"


def host_atc(keep_going: KeepGoing = always) -> Atc | None:
    toolkit = find_toolkit()
    if toolkit is None or toolkit.atc is None:
        return None
    program, environment = toolkit.atc, toolkit.environment()
    return Atc(
        HOST, toolkit.version, lambda options, folder: run_atc(program, environment, options, folder, keep_going)
    )


def chip_without_device(soc: str | None) -> Chip:
    atc = host_atc()
    if atc is None:
        raise BackendError("an .om is built by atc, and this host has none", hint=WHERE_TO_GET)
    return Chip(choose_soc(soc, None), atc)


def choose_atc(host: Atc | None, device: Atc | None, device_version: str | None) -> Atc:
    """The host's, which is far faster than a board's, unless the device's CANN is too old for what it builds."""
    if host and not is_newer(host.version, device_version):
        return host
    if device:
        return device
    if host:
        raise BackendError(
            f"this host's atc is from CANN {host.version}, and the device's CANN {device_version} is too old for it",
            hint=f"Upgrade the device's CANN, or point ASCEND_HOME_PATH at a toolkit of {device_version} or older.",
        )
    raise BackendError("an .om is built by atc, and neither this host nor the device has it", hint=WHERE_TO_GET)


def choose_soc(asked: str | None, found: str | None) -> str:
    if asked and found and asked.casefold() != found.casefold():
        raise UsageError(f"--soc is {asked}, and the device's chip is {found}", hint="Leave --soc out.")
    if soc := found or asked:
        return soc
    raise UsageError("atc must know the chip", hint="Give --soc, such as Ascend310B4, or a device that names its chip.")


def is_newer(version: str | None, other: str | None) -> bool:
    """False where either is unknown."""
    mine, theirs = _release(version), _release(other)
    return bool(mine and theirs and mine > theirs)


def _release(version: str | None) -> tuple[int, ...]:
    """8.0.RC3 precedes 8.0.0. A component's own number, like 7.6.0.1.220, is no release."""
    found = re.fullmatch(r"(\d+)\.(\d+)\.(RC)?(\d+)(?:\.\d+)?(?:[.-][a-z][\w.]*)?", version or "", re.I)
    return (int(found[1]), int(found[2]), not found[3], int(found[4])) if found else ()
