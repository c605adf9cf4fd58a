"""Converting a model to another opset and IR version."""

from edgehaul.compiling.opsets.converter import convert_opset, ir_version_of
from edgehaul.compiling.opsets.functions import inline_functions
from edgehaul.compiling.opsets.versions import fit_versions

__all__ = ["convert_opset", "fit_versions", "inline_functions", "ir_version_of"]
