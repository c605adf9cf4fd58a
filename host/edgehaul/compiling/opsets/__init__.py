"""Converting a model to another opset and IR version."""

from edgehaul.compiling.opsets.converter import convert_opset
from edgehaul.compiling.opsets.versions import fit_versions
from edgehaul.compiling.values.outline import infer_shapes

__all__ = ["convert_opset", "fit_versions", "infer_shapes"]
