"""Int8 activations and weights, with ranges from calibration samples.

Only weighted nodes (layers) are chosen for quantization. The nodes between two chosen layers are quantized too, so
that the runtime need not convert to float there. The nodes after the last layer stay in float, because boxes and
scores would otherwise share one scale.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import NodeProto, numpy_helper

from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import (
    attribute_of,
    count_readers,
    input_at,
    is_standard,
    label_of,
    names_read,
    standard_opset,
)
from edgehaul.compiler.options import CompileOptions
from edgehaul.compiler.quantization.calibration import Range, Value, measure_ranges, narrow_ranges
from edgehaul.compiler.quantization.editor import (
    Place,
    QuantizableNode,
    QuantizationPlan,
    Subgraph,
    all_subgraphs,
    rewritten,
)
from edgehaul.compiler.quantization.layers import (
    PER_CHANNEL_OPSET,
    WeightedNode,
    dequantized,
    find_layers,
    layer_at,
    multiply_in_integers,
    rounded,
)
from edgehaul.compiler.quantization.schemes import Scheme
from edgehaul_core.tensors import Tensors

_MOVING = frozenset(["MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Gather", "Resize"])
"""These operators keep their first input's scale, so they run directly on the integers."""
_COMBINING = frozenset(["Add", "Concat", "AveragePool", "GlobalAveragePool"])
_CLAMPING = frozenset(["Relu", "Clip"])
_MAX_BIAS = 2**30
_MAX_CHANNEL_RATIO = 32
"""With a shared scale, a channel this much weaker than the strongest would keep only three of its eight bits."""


@dataclass(frozen=True)
class _Step:
    """A node that can run in integers. `result` is its output, or that of the clamp that alone reads it."""

    node: NodeProto
    layer: WeightedNode | None
    inputs: tuple[str, ...]
    result: str


def calibrate(
    onnx_model: OnnxModel, options: CompileOptions, samples: Callable[[], Iterator[Tensors]], path: Path
) -> dict[Value, Range]:
    values: set[Value] = set()
    for subgraph in all_subgraphs(onnx_model):
        steps = _steps(subgraph)
        for step in _integer_steps(steps, {place for place, step in steps.items() if step.layer}).values():
            values.update((subgraph.number, name) for name in (*step.inputs, step.result))
    ranges = measure_ranges(onnx_model, values, samples(), path)
    if options.calibration_ranges == "percentile":
        return narrow_ranges(onnx_model, ranges, options.calibration_percentile, samples(), path)
    return ranges


def plan(
    onnx_model: OnnxModel,
    options: CompileOptions,
    scheme: Scheme,
    measured: Mapping[Value, Range],
    per_channel: bool = True,
) -> QuantizationPlan:
    ranges = {value: span for value, span in measured.items() if math.isfinite(span.magnitude)}
    steps = {place: step for subgraph in all_subgraphs(onnx_model) for place, step in _steps(subgraph).items()}
    uneven = {place: name for subgraph in all_subgraphs(onnx_model) for place, name in _uneven_heads(subgraph)}
    nodes, unmeasured = [], []
    for layer in find_layers(onnx_model):
        if layer.place in uneven:
            continue
        step, number = steps[layer.place], layer.place[0]
        if (number, step.inputs[0]) in ranges and (span := ranges.get((number, step.result))):
            nodes.append(QuantizableNode.of(layer.place, layer.node, span.size * layer.size / layer.channels))
        else:
            unmeasured.append(label_of(layer.node))
    warnings = []
    if unmeasured:
        warnings.append(f"no calibration sample gave finite values to {', '.join(unmeasured)}; left in float")
    if uneven:
        warnings.append(f"the output channels of {', '.join(uneven.values())} differ too much to share a scale")
    if per_channel and standard_opset(onnx_model.model) < PER_CHANNEL_OPSET:
        per_channel = False
        warnings.append(f"each Conv has one scale, since one per channel needs opset {PER_CHANNEL_OPSET}")
    return QuantizationPlan(
        scheme.describe("per channel" if per_channel else "per tensor", options.calibration_ranges),
        nodes,
        lambda chosen: rewritten(onnx_model, lambda editor: _Rewriter(editor, scheme, ranges, per_channel).run(chosen)),
        tuple(uneven.values()),
        tuple(warnings),
    )


def _uneven_heads(subgraph: Subgraph) -> Iterator[tuple[Place, str]]:
    """Yield each final Conv that mixes large and small channels, like boxes and scores. The budget misses its loss."""
    feeds_a_layer: set[str] = set()
    for place, node in reversed(list(subgraph.placed_nodes())):
        layer, last = layer_at(subgraph, place, node), feeds_a_layer.isdisjoint(node.output)
        if layer or not last:
            feeds_a_layer |= names_read(node)
        if layer and layer.is_conv and last:
            peaks = np.abs(subgraph.values(node.input[1])).reshape(layer.channels, -1).max(axis=1)
            alive = peaks[peaks > 1e-6 * peaks.max()]
            if alive.size and alive.max() > _MAX_CHANNEL_RATIO * alive.min():
                yield place, label_of(node)


def _steps(subgraph: Subgraph) -> dict[Place, _Step]:
    readers = count_readers(subgraph.graph)
    clamped = {
        node.input[0]: node.output[0]
        for node in subgraph.graph.node
        if node.op_type in _CLAMPING and is_standard(node) and readers[node.input[0]] == 1
    }
    steps = {}
    for place, node in subgraph.placed_nodes():
        layer = layer_at(subgraph, place, node)
        if layer or (is_standard(node) and node.op_type in _MOVING | _COMBINING and len(node.output) == 1):
            inputs = tuple(node.input if node.op_type in _COMBINING else node.input[:1])
            output = node.output[0]
            result = output if node.op_type in _MOVING else clamped.get(output, output)
            steps[place] = _Step(node, layer, inputs, result)
    return steps


def _integer_steps(steps: Mapping[Place, _Step], chosen: set[Place] | frozenset[Place]) -> dict[Place, _Step]:
    """Return the chosen layers, and the steps on a path from one chosen Conv to another."""
    convs = [step for place, step in steps.items() if place in chosen and step.node.op_type == "Conv"]
    available = {step.result for step in convs}
    needed = {step.inputs[0] for step in convs}
    fed = []
    for place, step in steps.items():
        # A skip connection may start at a Conv's input, but a step needs one input that a Conv has made.
        known = all(name in available or name in needed for name in step.inputs)
        if not step.layer and known and not available.isdisjoint(step.inputs):
            available.add(step.result)
            fed.append(place)
    between = set()
    for place in reversed(fed):
        if steps[place].result in needed:
            needed.update(steps[place].inputs)
            between.add(place)
    return {place: step for place, step in steps.items() if place in chosen or place in between}


class _Rewriter:
    def __init__(self, editor: Subgraph, scheme: Scheme, ranges: Mapping[Value, Range], per_channel: bool) -> None:
        self._editor, self._scheme, self._ranges, self._per_channel = editor, scheme, ranges, per_channel
        self._moved_from: dict[str, str] = {}
        self._rounded: set[str] = set()

    def run(self, chosen: frozenset[Place]) -> None:
        editor = self._editor
        steps = _steps(editor)
        active = _integer_steps({place: step for place, step in steps.items() if self._is_measured(step)}, chosen)
        results = {step.result for step in active.values() if not step.layer or step.layer.is_conv}
        downstream: dict[str, bool] = defaultdict(bool, dict.fromkeys(results, True))
        for place, node in editor.placed_nodes():
            step = active.get(place)
            if step and step.layer and not step.layer.is_conv and not self._scheme.symmetric:
                data = (self._quantized(node.input[0]), *self._parameters(node.input[0]))
                multiply_in_integers(editor, step.layer, data, self._scheme.weight_bits)
                continue
            if step:
                self._read_integers(step)
            elif node.op_type in _MOVING:
                downstream[node.output[0]] |= downstream[node.input[0]]
            elif node.op_type in ("Conv", "ConvTranspose", "Gemm") and downstream[node.input[0]]:
                # ONNX Runtime quantizes the weights of a float layer that stands right between quantized values.
                node.input[0] = editor.add_node("Sum", [node.input[0]], f"{node.input[0]}_kept_in_float")
            editor.nodes.append(node)
            if node.output and node.output[0] in results:
                self._round_result(node)

    def _is_measured(self, step: _Step) -> bool:
        return all((self._editor.number, name) in self._ranges for name in (*step.inputs, step.result))

    def _read_integers(self, step: _Step) -> None:
        if step.layer:
            self._round_weights(step.layer)
        elif step.node.op_type in _MOVING:
            self._moved_from[step.result] = self._moved_from.get(step.inputs[0], step.inputs[0])
        for position, name in enumerate(step.inputs):
            step.node.input[position] = name if name in self._rounded else self._round_input(name)

    def _round_input(self, name: str) -> str:
        """Add a quantized and dequantized copy of the value. Readers that stay in float keep the exact value."""
        editor, inputs = self._editor, [self._quantized(name), *self._parameters(name)]
        return editor.once(("dequantized", name), lambda: editor.add_node("DequantizeLinear", inputs, f"{name}_dq"))

    def _round_result(self, node: NodeProto) -> None:
        """Quantize the output for all readers. The runtime fuses a node only if no reader needs its exact output."""
        name = node.output[0]
        node.output[0] = self._editor.fresh(f"{name}_unrounded")
        self._editor.define(
            "DequantizeLinear", [self._quantized(name, node.output[0]), *self._parameters(name)], [name]
        )
        self._rounded.add(name)

    def _quantized(self, name: str, source: str = "") -> str:
        editor, inputs = self._editor, [source or name, *self._parameters(name)]
        return editor.once(("integers", name), lambda: editor.add_node("QuantizeLinear", inputs, f"{name}_quantized"))

    def _numbers(self, name: str) -> tuple[np.float32, np.generic]:
        span = self._ranges[self._editor.number, self._moved_from.get(name, name)]
        return self._scheme.parameters(span.low, span.high)

    def _parameters(self, name: str) -> tuple[str, str]:
        editor, (scale, zero) = self._editor, self._numbers(name)
        return editor.once(
            ("parameters", self._moved_from.get(name, name)),
            lambda: (editor.add_weight(scale, f"{name}_scale"), editor.add_weight(zero, f"{name}_zero_point")),
        )

    def _round_weights(self, layer: WeightedNode) -> None:
        editor, node = self._editor, layer.node
        axis = layer.axis if self._per_channel else None
        # Depthwise kernels widen before they multiply, so they cannot saturate.
        depthwise = layer.is_conv and layer.shape[1] == 1 and attribute_of(node, "group", 1) == layer.channels > 1
        bits = 8 if depthwise else self._scheme.weight_bits
        name, bias_name = node.input[1], input_at(node, 2)
        if self._scheme.symmetric or editor.weight(bias_name) is None:
            node.input[1] = editor.once(
                ("weight", name, axis, bits),
                lambda: dequantized(editor, name, *rounded(editor, name, axis, bits), axis),
            )
            return
        bias, input_scale = editor.values(bias_name).astype(np.float64), self._numbers(node.input[0])[0]
        # A channel of tiny weights needs a coarser scale, or its bias would not fit in int32.
        integers, scale = rounded(editor, name, axis, bits, np.abs(bias) / input_scale / _MAX_BIAS)
        key = ("weight", name, scale.tobytes())
        node.input[1] = editor.once(key, lambda: dequantized(editor, name, integers, scale, axis))
        bias_scale = np.maximum(scale * input_scale, np.finfo(np.float32).tiny)
        bias_integers = numpy_helper.from_array(np.rint(bias / bias_scale).astype(np.int32))
        node.input[2] = dequantized(editor, bias_name, bias_integers, bias_scale, axis)
