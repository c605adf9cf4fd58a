"""A copy of an ONNX model that rounds its weights and every result as float16 hardware would.

A CPU computes float16 in float32, so a converted model would show too little rounding noise. This copy keeps float32's
range, and reports separately how close the samples come to float16's limit. Importing this imports `onnx`.
"""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, inliner, numpy_helper

from edgehaul.check.host_runtime import host_limits, repeatable_options
from edgehaul.check.onnx_file import read_onnx
from edgehaul.check.traits import REARRANGING
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.runtimes.ort_session import OrtSession
from edgehaul_core.tensors import Array, Tensors

_PREFIX = "edgehaul_rounding_"
_SHIFT, _WEIGHT = f"{_PREFIX}shift", f"{_PREFIX}weight"
_LIMIT = 30_000.0
"""This value still fits float16 when multiplied by any shift. Larger values, such as masks, are not rounded."""
_CLIP_TAKES_INPUTS_OPSET = 11
_EXACT = REARRANGING | {
    *("Cast", "Concat", "Split", "Slice", "Gather", "GatherElements", "GatherND", "Expand", "Tile", "Pad", "Where"),
    *("Relu", "Clip", "Abs", "Neg", "Max", "Min", "MaxPool", "ReduceMax", "ReduceMin", "TopK", "Compress", "Dropout"),
    *("Floor", "Ceil", "Round", "Sign", "DepthToSpace", "SpaceToDepth", "If", "Loop", "Scan", "OneHot", "Hardmax"),
}
"""These operators output only their input values or whole numbers, so they add no rounding error."""
_DECIDING = frozenset(["Cast", "Floor", "Ceil", "Round", "TopK", "Hardmax"])
_WEIGHTED = frozenset(
    [
        *("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN", "PRelu"),
        *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "Add", "Sub", "Mul", "Div"),
    ]
)
_GROWING = frozenset(["Conv", "ConvTranspose", "Gemm", "MatMul", "Pow", "Exp", "ReduceSum", "ReduceSumSquare"])


class RoundingModel:
    """Raises what OrtSession raises, and UnsupportedModelError for a graph that cannot be rewritten."""

    def __init__(self, path: Path) -> None:
        model = read_onnx(path)
        try:
            model = onnx.shape_inference.infer_shapes(inliner.inline_local_functions(model))
        except (ValueError, RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise UnsupportedModelError(f"the types in {path.name} cannot be inferred: {error}") from error
        host_limits().clamp(model)
        opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
        graph, rewriter = model.graph, _Rewriter(opset)
        weights = {tensor.name for tensor in graph.initializer}
        inputs = {value.name for value in graph.input} - weights
        rewriter.rewrite(graph, {}, inputs, inputs, top=True)
        graph.input.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in (_SHIFT, _WEIGHT))
        graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in rewriter.peaks)
        self._peaks = set(rewriter.peaks)
        options = repeatable_options(optimize=False)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        self._session = OrtSession(model.SerializeToString(), options)

    def run(self, inputs: Tensors, shift: float, gain: float) -> dict[str, Array]:
        """Return the outputs with each rounding error multiplied by `gain`.

        A `shift` of 1 rounds as float16 does. Other values up to 2 move the grid, giving other errors of the same size.
        """
        outputs = self._run(inputs, shift, gain)
        return {name: array for name, array in outputs.items() if name not in self._peaks}

    def peak(self, inputs: Tensors) -> float:
        """Return the largest magnitude of an intermediate value on these inputs."""
        outputs = self._run(inputs, 1.0, 0.0)
        return max((float(outputs[name].max(initial=0)) for name in self._peaks), default=0.0)

    def _run(self, inputs: Tensors, shift: float, gain: float) -> dict[str, Array]:
        settings = {_SHIFT: np.array(shift, np.float32), _WEIGHT: np.array(gain / shift, np.float32)}
        return self._session.run({**inputs, **settings})


class _Rewriter:
    def __init__(self, opset: int) -> None:
        self.peaks: list[str] = []
        self._opset = opset
        self._numbers = itertools.count()

    def rewrite(
        self,
        graph: GraphProto,
        outer_types: dict[str, int],
        varying: set[str],
        unrounded: set[str],
        *,
        top: bool = False,
    ) -> None:
        """Insert rounding nodes, but not for sizes that pass through floats, which must stay exact.

        `varying` names the values that depend on input data. `unrounded` names those that only copy inputs or weights.
        """
        types = outer_types | {tensor.name: tensor.data_type for tensor in graph.initializer}
        types |= {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
        floats = {name for name, kind in types.items() if kind in (TensorProto.FLOAT, TensorProto.FLOAT16)}
        own = set() if top else {value.name for value in graph.input}
        varying, unrounded, nodes = varying | own, unrounded | own, list[NodeProto]()
        for node in graph.node:
            branches = [entry.g for entry in node.attribute if entry.HasField("g")]
            for branch in branches:
                self.rewrite(branch, types, varying, unrounded)
            if node.op_type in ("Shape", "Size") or not (branches or varying.intersection(node.input)):
                nodes.append(node)
                continue
            rounds_inputs = node.op_type in _DECIDING or node.op_type not in _EXACT
            for position, name in enumerate(node.input):
                is_weight = name not in varying and node.op_type in _WEIGHTED
                if name in floats and (is_weight or (rounds_inputs and name in unrounded)):
                    node.input[position] = self._fresh()
                    nodes += self._rounded(name, node.input[position], types[name])
            if node.op_type in ("Sqrt", "Log"):
                # An amplified underflow error can make a tiny value negative.
                nodes.append(helper.make_node("Abs", node.input, [self._fresh()]))
                node.input[0] = nodes[-1].output[0]
            nodes.append(node)
            varying.update(filter(None, node.output))
            for position, name in enumerate(node.output):
                if node.op_type in _EXACT and (node.op_type == "Gather" or not unrounded.isdisjoint(node.input)):
                    unrounded.add(name)
                elif node.op_type not in _EXACT and name in floats:
                    node.output[position] = self._fresh()
                    nodes += self._rounded(node.output[position], name, types[name], top and node.op_type in _GROWING)
        rewritten = GraphProto(node=nodes)
        del graph.node[:]
        graph.node.extend(rewritten.node)

    def _fresh(self) -> str:
        return f"{_PREFIX}{next(self._numbers)}"

    def _rounded(self, source: str, result: str, kind: int, watched: bool = False) -> list[NodeProto]:
        nodes = []

        def add(op: str, *inputs: str, **attributes: object) -> str:
            nodes.append(helper.make_node(op, inputs, [self._fresh()], **attributes))  # type: ignore[arg-type]
            return nodes[-1].output[0]

        value = source if kind == TensorProto.FLOAT else add("Cast", source, to=TensorProto.FLOAT)
        if watched:
            self.peaks.append(add("ReduceMax", add("Abs", value)))
        if self._opset < _CLIP_TAKES_INPUTS_OPSET:
            clipped = add("Clip", value, min=-_LIMIT, max=_LIMIT)
        else:
            limits = (numpy_helper.from_array(np.array(limit, np.float32)) for limit in (-_LIMIT, _LIMIT))
            clipped = add("Clip", value, *(add("Constant", value=limit) for limit in limits))
        shifted = add("Mul", clipped, _SHIFT)
        rounded = add("Cast", add("Cast", shifted, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
        noisy = add("Add", value, add("Mul", add("Sub", rounded, shifted), _WEIGHT))
        if kind != TensorProto.FLOAT:
            add("Cast", noisy, to=kind)
        nodes[-1].output[0] = result
        return nodes
