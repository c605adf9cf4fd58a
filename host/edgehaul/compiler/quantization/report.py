"""What quantization did, in fields that JSON can hold."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class LayerLoss:
    """`snr_db` is what the worst output would keep if only this node were quantized."""

    node: str
    op: str
    snr_db: float


@dataclass(frozen=True)
class QuantizationReport:
    """A node goes by its name, or else by its first output.

    `kept_in_float` names the nodes that the budget, or the range of float16, did not let change.
    `worst_layers` has the nodes that lose most first, whether they were kept in float or not.
    """

    method: str
    scheme: str
    quantized_nodes: int
    kept_in_float: tuple[str, ...] = ()
    worst_layers: tuple[LayerLoss, ...] = ()
    warnings: tuple[str, ...] = ()
