"""The quantization report, in fields that JSON can hold."""

from __future__ import annotations

from dataclasses import dataclass

from edgehaul.samples.labelled.budget import TaskAccuracy


@dataclass(frozen=True)
class LayerLoss:
    """`snr_db` is the worst output's signal-to-noise ratio when only this node is quantized."""

    node: str
    op: str
    snr_db: float


@dataclass(frozen=True)
class QuantizationReport:
    """What quantization did. A node is identified by its name, or by its first output if it has none.

    `kept_in_float` names the nodes that were not converted because of the budget or the range of float16.
    `worst_layers` lists the nodes that lose most accuracy, worst first, whether or not they were kept in float.
    `accuracy` is set if labelled data was the budget.
    """

    method: str
    scheme: str
    quantized_nodes: int
    kept_in_float: tuple[str, ...] = ()
    worst_layers: tuple[LayerLoss, ...] = ()
    warnings: tuple[str, ...] = ()
    accuracy: TaskAccuracy | None = None
