"""The compiler: portable rewrites of an ONNX model, compared with a reference before they are written."""

from edgehaul.compiler.options import CompileOptions
from edgehaul.compiler.report import CompileReport, PassReport

__all__ = ["CompileOptions", "CompileReport", "PassReport"]
