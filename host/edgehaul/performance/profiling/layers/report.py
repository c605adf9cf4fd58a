"""Maps a device's layer trace back to the source model's nodes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgehaul.client.measurement import MeasurementLease
from edgehaul.compiler.lineage import LINEAGE_FILE, Lineage, read_lineage
from edgehaul_core.measurement import LayerTrace, MeasuredModel

if TYPE_CHECKING:
    from edgehaul.release.staged_model import StagedModel


@dataclass(frozen=True)
class Layer:
    """A node as the runtime executes it. `share` is its part of all layers' time, from 0 to 1.

    `unit` is what computed it. `source_nodes` holds the source nodes' names, or `OpType#index` for an unnamed one.
    """

    name: str
    op: str
    time_ms: float
    share: float
    unit: str
    source_nodes: tuple[str, ...]


@dataclass(frozen=True)
class LayerReport:
    """`layers` are in the order of execution, and `reason` says why there are none.

    `mapped_share` is the share of their time that has source nodes.
    """

    layers: tuple[Layer, ...] = ()
    mapped_share: float = 0.0
    reason: str = ""


def trace_layers(lease: MeasurementLease, staged_model: StagedModel, subject: MeasuredModel) -> LayerReport:
    """Trace the layers in a separate worker. `subject` is the staged model, perhaps with other inputs or options."""
    return layer_report(lease.trace(subject), read_lineage(staged_model.copy_of(LINEAGE_FILE)))


def layer_report(trace: LayerTrace, lineage: Lineage) -> LayerReport:
    total_ns = sum(layer.time_ns for layer in trace.layers) or 1
    layers = tuple(
        Layer(it.name, it.op, it.time_ns / 1e6, it.time_ns / total_ns, it.unit, lineage.sources(it.nodes))
        for it in trace.layers
    )
    mapped_share = sum((layer.share for layer in layers if layer.source_nodes), 0.0)
    return LayerReport(layers, min(mapped_share, 1.0), trace.reason)
