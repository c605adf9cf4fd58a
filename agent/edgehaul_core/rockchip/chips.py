"""Rockchip's chips, and which of them run each other's models."""

from __future__ import annotations

import re

CHIP_PATTERN = r"r[kv]\d{4}[a-z]?"
_SAME_NPU = {"rk3567": "rk3568", "rk3582": "rk3588", "rk3583": "rk3588"}
_SAME_MODELS = {"rk3568": "rk3566"}
_CORES = {"rk3576": 2, "rk3582": 2, "rk3583": 2, "rk3588": 3}


def platform_of(chip: str) -> str:
    """The toolkit's `target_platform` for a chip. A letter marks a package of an RK chip, and another NPU of an RV."""
    name = _without_package(chip)
    return _SAME_NPU.get(name, name)


def runs_on(built_for: str, on_device: str) -> bool:
    one, other = (_SAME_MODELS.get(name, name) for name in map(platform_of, (built_for, on_device)))
    return one == other


def core_count(chip: str) -> int:
    return _CORES.get(_without_package(chip), 1)


def _without_package(chip: str) -> str:
    return re.sub(r"^(rk\d{4})[a-z]$", r"\1", chip.lower())
