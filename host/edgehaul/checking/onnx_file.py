"""Reading a whole ONNX file, for what its header does not show. Importing this imports `onnx`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from edgehaul_core.errors import CorruptModelError


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model, whatever its suffix, with external data left in its files."""
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise CorruptModelError(
            f"{path.name} is not a well-formed ONNX model", hint="Copy or export the model again."
        ) from error


def casts_to_float16(path: Path) -> bool:
    model = read_onnx(path)
    return _any_casts(model.graph.node) or any(_any_casts(function.node) for function in model.functions)


def _any_casts(nodes: Iterable[onnx.NodeProto]) -> bool:
    return any(
        _any_casts(attribute.g.node)
        or (node.op_type == "Cast" and attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT16)
        for node in nodes
        for attribute in node.attribute
    )
