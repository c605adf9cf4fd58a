"""The integer types that suit a target."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgehaul.compiler.targets import ARM, Target

_VNNI = frozenset(["avx512_vnni", "avx_vnni"])
SAFE_WEIGHT_BITS = 7
"""Without VNNI, x86 adds pairs of products in 16 bits, which saturate if the weights use all 8."""


@dataclass(frozen=True)
class Scheme:
    """How activations are stored, and how many bits of int8 the weights use.

    `symmetric` is for engines that take only zero points of 0, and only QuantizeLinear and DequantizeLinear.
    """

    signed: bool
    weight_bits: int
    symmetric: bool = False

    def describe(self, *details: str) -> str:
        notes = ["symmetric"] * self.symmetric + [f"{self.weight_bits}-bit weights"] * (self.weight_bits < 8)
        return ", ".join(["s8s8" if self.signed else "u8s8", *details, *notes])

    def parameters(self, low: float, high: float) -> tuple[np.float32, np.generic]:
        """Return a scale and zero point that cover the range and represent zero exactly, which padding needs."""
        low, high = min(low, 0.0), max(high, 0.0)
        step = max(-low, high) / 127 if self.symmetric else (high - low) / 255
        scale = np.float32(step if step >= np.finfo(np.float32).tiny else 1)
        if self.symmetric:
            return scale, np.int8(0)
        zero = min(round(-low / float(scale)), 255)
        return scale, np.int8(zero - 128) if self.signed else np.uint8(zero)


def scheme_for(target: Target) -> Scheme:
    """Choose the target's scheme. An x86 that may lack VNNI gets 7-bit weights, which are safe on every x86."""
    if target.symmetric_int8:
        return Scheme(signed=True, weight_bits=8, symmetric=True)
    if target.machine == ARM:
        return Scheme(signed=True, weight_bits=8)
    return Scheme(signed=False, weight_bits=8 if _VNNI.intersection(target.cpu_features) else SAFE_WEIGHT_BITS)
