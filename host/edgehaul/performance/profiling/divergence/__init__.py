"""Where a device's numbers first leave the source's. Importing this imports `onnx`."""

from edgehaul.performance.profiling.divergence.search import Divergence, LayerComparison, compare_layers

__all__ = ["Divergence", "LayerComparison", "compare_layers"]
