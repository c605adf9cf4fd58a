"""Small `.tflite` files, written through LiteRT's own schema."""

import flatbuffers
from ai_edge_litert import schema_py_generated as schema


def tensor(name, shape=(1, 4), dtype="FLOAT32", scales=None, zero_points=None, axis=0):
    """-1 is a free dimension."""
    made = schema.TensorT()
    made.name, made.type = name, getattr(schema.TensorType, dtype)
    made.shape, made.shapeSignature = [abs(size) for size in shape], list(shape) if -1 in shape else None
    if scales:
        made.quantization = parameters = schema.QuantizationParametersT()
        parameters.scale, parameters.zeroPoint, parameters.quantizedDimension = scales, zero_points, axis
    return made


def write_tflite(path, operator, inputs, outputs, *, change=lambda model: None):
    """One node. An `operator` that is not built in is a custom one."""
    code, node, graph, model = schema.OperatorCodeT(), schema.OperatorT(), schema.SubGraphT(), schema.ModelT()
    code.builtinCode = getattr(schema.BuiltinOperator, operator, schema.BuiltinOperator.CUSTOM)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.customCode = operator if code.builtinCode == schema.BuiltinOperator.CUSTOM else None
    graph.name, graph.tensors, graph.operators = "main", [*inputs, *outputs], [node]
    graph.inputs = node.inputs = list(range(len(inputs)))
    graph.outputs = node.outputs = list(range(len(inputs), len(graph.tensors)))
    model.version, model.operatorCodes, model.subgraphs, model.buffers = 3, [code], [graph], [schema.BufferT()]
    change(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())
    return path


def write_relu(path, **options):
    return write_tflite(path, "RELU", [tensor("x")], [tensor("y")], **options)
