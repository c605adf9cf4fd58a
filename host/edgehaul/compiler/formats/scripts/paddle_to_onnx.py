"""Usage: paddle_to_onnx.py PROGRAM PARAMETERS OUTPUT

PROGRAM ends in .json if it is in Paddle 3's format. PARAMETERS is empty for a program that has no weights.
"""

from __future__ import annotations

import resource
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_NATIVE_MODULE = "paddle2onnx_cpp2py_export"


def convert(program: str, parameters: str, output: str) -> None:
    # The optimizer stays off, as nothing could compare its rewrites with their source.
    opset, raise_opset, verbose, check, experimental_operators, optimize = 13, True, False, False, True, False
    if program.endswith(".json"):
        import paddle
        from paddle2onnx import paddle2onnx_cpp2py_export as native

        # Its report of an abort would bury the converter's own last words.
        paddle.disable_signal_handler()
    else:
        # The native module of paddle2onnx 1 works without its package, and without PaddlePaddle.
        spec = PathFinder.find_spec(_NATIVE_MODULE, [str(Path(sys.prefix, "set-apart/paddle2onnx"))])
        assert spec is not None
        native = module_from_spec(spec)
    settings = (opset, raise_opset, verbose, check, experimental_operators, optimize)
    content = native.export(program, parameters, *settings, {}, "onnxruntime", "", "", False)
    if not content:
        sys.exit(1)
    Path(output).write_bytes(content)


if __name__ == "__main__":
    # The converter aborts on what it cannot convert.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    convert(*sys.argv[1:])
