"""Finds the first layer whose values on a device diverge from the source model's. Importing this imports `onnx`."""

from edgehaul.performance.profiling.divergence.search import Divergence, LayerComparison, compare_layers

__all__ = ["Divergence", "LayerComparison", "compare_layers"]
