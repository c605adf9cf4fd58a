"""Huawei's chips, and which of them load each other's models."""

from __future__ import annotations

import re

# The loader compares the `NpuArch` of CANN's platform files. A name's prefix does not decide it: the 910B is of the
# first 910 family, and the 910B1 of the second.
_FAMILIES = (
    r"910(A|B|Pro[AB]|PremiumA)",
    r"310P\d",
    r"910B\d.*|910_93\d\d",
    r"310B\d",
    r"035[AB]?",
    r"(350|950DT|950PR)_\w+",
)


def same_family(built_for: str, on_device: str) -> bool:
    """False for a chip that is not known here."""
    return any(
        all(re.fullmatch(f"Ascend({family})", chip, re.IGNORECASE) for chip in (built_for, on_device))
        for family in _FAMILIES
    )
