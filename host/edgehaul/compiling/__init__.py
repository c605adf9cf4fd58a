"""The compiler: portable rewrites of an ONNX model, compared with a reference before they are written."""

from edgehaul.compiling.options import CompileOptions
from edgehaul.compiling.report import CompileReport, PassReport

__all__ = ["CompileOptions", "CompileReport", "PassReport"]
