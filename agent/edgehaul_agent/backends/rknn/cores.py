"""Which of the NPU's cores each lane computes on. A device's `device_index` is Rockchip's core mask."""

from __future__ import annotations

from dataclasses import dataclass

from edgehaul_core.errors import DriverError
from edgehaul_core.rockchip.chips import core_count

ANY_IDLE_CORE = 0
_MASKS = {1: (0,), 2: (0, 1, 2, 3), 3: (0, 1, 2, 3, 4, 7)}
"""By the number of cores. The runtime knows no other combination, and takes no mask for a single core."""


@dataclass(frozen=True)
class CorePlan:
    count: int
    mask: int

    @classmethod
    def of(cls, chip: str, mask: int) -> CorePlan:
        count = core_count(chip)
        if mask not in _MASKS[count]:
            raise DriverError(
                f"device_index is {mask}, which is no core mask of the {chip}'s NPU with its {count} core(s)",
                hint=f"Set it to one of {', '.join(map(str, _MASKS[count]))}. With 0, the runtime picks an idle core.",
            )
        return cls(count, mask)

    @property
    def lanes(self) -> int:
        """How many requests compute at once by default. The cores of a mask share each request instead."""
        return self.count if self.mask == ANY_IDLE_CORE else 1

    def mask_for(self, lane: int, lanes: int) -> int:
        """Several lanes get one core of the mask each."""
        cores = [1 << core for core in range(self.count) if self.mask >> core & 1]
        return cores[lane % len(cores)] if cores and lanes > 1 else self.mask


def describe_mask(mask: int) -> str:
    cores = [str(core) for core in range(mask.bit_length()) if mask >> core & 1]
    return f"NPU core{'s' * (len(cores) > 1)} {'+'.join(cores)}" if cores else "NPU"
