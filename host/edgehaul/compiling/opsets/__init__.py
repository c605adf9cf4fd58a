"""Converting a model to another opset and IR version."""

from edgehaul.compiling.graph.outline import infer_shapes
from edgehaul.compiling.opsets.converter import convert_opset
from edgehaul.compiling.opsets.functions import inline_functions
from edgehaul.compiling.opsets.versions import fit_versions

__all__ = ["convert_opset", "fit_versions", "infer_shapes", "inline_functions"]
