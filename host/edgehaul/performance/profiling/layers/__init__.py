"""Where a model's time goes, layer by layer, in terms of the user's source model."""

from edgehaul.performance.profiling.layers.report import Layer, LayerReport, trace_layers
from edgehaul.performance.profiling.layers.vendor import vendor_profile

__all__ = ["Layer", "LayerReport", "trace_layers", "vendor_profile"]
