"""Converting a model to another opset and IR version."""

from edgehaul.compiler.opsets.converter import convert_opset, ir_version_of
from edgehaul.compiler.opsets.functions import inline_functions
from edgehaul.compiler.opsets.versions import fit_versions

__all__ = ["convert_opset", "fit_versions", "inline_functions", "ir_version_of"]
