"""Small `.tflite` files, written through LiteRT's own schema."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers


def tensor(name, shape=(1, 4), dtype="FLOAT32", scales=None, zero_points=None, axis=0):
    """-1 is a free dimension."""
    made = schema.TensorT()
    made.name, made.type = name, getattr(schema.TensorType, dtype)
    made.shape, made.shapeSignature = [abs(size) for size in shape], list(shape) if -1 in shape else None
    if scales:
        made.quantization = parameters = schema.QuantizationParametersT()
        parameters.scale, parameters.zeroPoint, parameters.quantizedDimension = scales, zero_points, axis
    return made


class Model:
    """Graphs are added one by one. A node is (operator, inputs, outputs), with its options as a fourth item."""

    def __init__(self):
        self.root = schema.ModelT()
        self.root.version, self.root.buffers = 3, [schema.BufferT()]
        self.root.operatorCodes, self.root.subgraphs, self.root.signatureDefs = [], [], []

    def constant(self, name, array):
        made, buffer = tensor(name, array.shape), schema.BufferT()
        made.buffer, buffer.data = len(self.root.buffers), np.frombuffer(array.astype(np.float32).tobytes(), np.uint8)
        self.root.buffers.append(buffer)
        return made

    def graph(self, tensors, nodes, inputs, outputs, signature=None):
        """A `signature` is its key, and then a name for each input and each output."""
        graph = schema.SubGraphT()
        graph.name, graph.tensors, graph.inputs, graph.outputs = "main", tensors, inputs, outputs
        graph.operators = [self._node(*node) for node in nodes]
        if signature:
            made, maps = schema.SignatureDefT(), [schema.TensorMapT() for _ in signature[1:]]
            for entry, name, index in zip(maps, signature[1:], [*inputs, *outputs], strict=True):
                entry.name, entry.tensorIndex = name, index
            made.signatureKey, made.subgraphIndex = signature[0], len(self.root.subgraphs)
            made.inputs, made.outputs = maps[: len(inputs)], maps[len(inputs) :]
            self.root.signatureDefs.append(made)
        self.root.subgraphs.append(graph)

    def write(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), file_identifier=b"TFL3")
        path.write_bytes(builder.Output())
        return path

    def _node(self, operator, inputs, outputs, options=None):
        """An `operator` that is not built in is a custom one."""
        code, node = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, operator, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = operator if code.builtinCode == schema.BuiltinOperator.CUSTOM else None
        node.opcodeIndex, node.inputs, node.outputs = len(self.root.operatorCodes), inputs, outputs
        self.root.operatorCodes.append(code)
        if isinstance(options, dict):
            node.customOptions = list(flexbuffers.Dumps(options))
        elif options:
            kind = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
            node.builtinOptionsType, node.builtinOptions = kind, options
        return node


def write_tflite(path, operator, inputs, outputs, *, change=lambda model: None):
    """One node."""
    model, tensors = Model(), [*inputs, *outputs]
    ends = list(range(len(inputs))), list(range(len(inputs), len(tensors)))
    model.graph(tensors, [(operator, *ends)], *ends)
    change(model.root)
    return model.write(path)


def write_ssd(path):
    """Post-processing that keeps up to 10 of 40 boxes, those with a score above 0.8."""
    model = Model()
    tensors = [tensor(name, (1, 40, 4)) for name in ("boxes_in", "logits", "scores_in")]
    tensors, detect = _post_processing(model, tensors)
    model.graph(tensors, [("LOGISTIC", [1], [2]), detect], [0, 1], [4, 5, 6, 7])
    return model.write(path)


def write_picture_ssd(path):
    """The same after a grey picture of 40 rows, whose 4 columns are the scores of the background and three classes."""
    model = Model()
    tensors = [model.constant("boxes_in", np.zeros((1, 40, 4))), tensor("x", (1, 40, 4, 1)), tensor("in", (1, 40, 4))]
    tensors, detect = _post_processing(model, tensors)
    model.graph(tensors, [("SQUEEZE", [1], [2], _squeezing(3)), detect], [1], [6, 4, 7, 5])
    return model.write(path)


def _squeezing(axis):
    (options := schema.SqueezeOptionsT()).squeezeDims = [axis]
    return options


def _post_processing(model, tensors):
    centres = np.random.default_rng(0).random((40, 2))
    anchors = model.constant("anchors", np.concatenate([centres, np.full((40, 2), 0.05)], 1))
    outputs = [tensor(name, ()) for name in ("boxes", "classes", "scores", "count")]
    options = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": False}
    options |= {"nms_score_threshold": 0.8, "nms_iou_threshold": 0.6}
    options |= {"x_scale": 10.0, "y_scale": 10.0, "w_scale": 5.0, "h_scale": 5.0}
    return [*tensors, anchors, *outputs], ("TFLite_Detection_PostProcess", [0, 2, 3], [4, 5, 6, 7], options)


def write_accumulator(path):
    """`h` is the sum of every `x` so far, kept in a resource variable."""
    model, once, handle = Model(), schema.CallOnceOptionsT(), schema.VarHandleOptionsT()
    once.initSubgraphIndex, handle.container, handle.sharedName = 1, "", "sum"
    tensors = [tensor("serving_default_x:0"), tensor("sum", (), "RESOURCE"), tensor("before"), tensor("Call:0")]
    nodes = [("CALL_ONCE", [], [], once), ("VAR_HANDLE", [], [1], handle), ("READ_VARIABLE", [1], [2])]
    nodes += [("ADD", [0, 2], [3]), ("ASSIGN_VARIABLE", [1, 3], [])]
    model.graph(tensors, nodes, [0], [3], ("serving_default", "x", "h"))
    tensors = [model.constant("zeros", np.zeros((1, 4))), tensor("sum", (), "RESOURCE")]
    model.graph(tensors, [("VAR_HANDLE", [], [1], handle), ("ASSIGN_VARIABLE", [1, 0], [])], [], [])
    return model.write(path)


def write_two_signatures(path):
    """`embed`, the first graph, squares, and `serving_default` negates."""
    model = Model()
    for number, (key, operator) in enumerate([("embed", "SQUARE"), ("serving_default", "NEG")]):
        tensors = [tensor(f"{key}_x:0"), tensor(f"Call_{number}:0")]
        model.graph(tensors, [(operator, [0], [1])], [0], [1], (key, "x", "y"))
    return model.write(path)


def write_relu(path, **options):
    return write_tflite(path, "RELU", [tensor("x")], [tensor("y")], **options)
