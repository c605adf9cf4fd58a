"""Reading a whole ONNX file, for what its header does not show. Importing this imports `onnx`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from edgehaul.check.traits import REARRANGING
from edgehaul_core.errors import CorruptModelError

_ZERO_POINT_INPUT = {
    "QuantizeLinear": 2,
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"], 7),
    **dict.fromkeys(["QLinearSoftmax", "QLinearSigmoid"], 4),
}


def read_onnx(path: Path) -> onnx.ModelProto:
    """Load the model, whatever its file suffix, without reading external data."""
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise CorruptModelError(
            f"{path.name} is not a well-formed ONNX model", hint="Copy or export the model again."
        ) from error


def output_zero_points(path: Path) -> dict[str, int]:
    """Return the zero point of each quantized output."""
    graph = read_onnx(path).graph
    producers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    found: dict[str, int] = {}
    for output in graph.output:
        node = producers.get(output.name)
        while node and node.op_type in REARRANGING:
            node = producers.get(node.input[0])
        if node and (position := _ZERO_POINT_INPUT.get(node.op_type, len(node.input))) < len(node.input):
            tensor = constants.get(node.input[position])
            if tensor and tensor.data_type and not tensor.external_data:
                values = set(onnx.numpy_helper.to_array(tensor).ravel().tolist())
                found |= {output.name: int(values.pop())} if len(values) == 1 else {}
    return found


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
