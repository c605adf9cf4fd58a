"""The integer methods that need no calibration: dynamic quantization, and weight-only quantization."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from onnx import TensorProto

from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import standard_opset
from edgehaul.compiler.options import CompileOptions
from edgehaul.compiler.quantization.editor import Place, QuantizableNode, QuantizationPlan, Subgraph, rewritten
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

INT4_OPSET, INT4_IR_VERSION = 21, 10


def plan_dynamic(onnx_model: OnnxModel, scheme: Scheme) -> QuantizationPlan:
    """Plan dynamic int8. ConvInteger is several times slower than Conv, so it is used only without other layers."""
    layers = list(find_layers(onnx_model))
    products = [layer for layer in layers if not layer.is_conv]

    def replace(editor: Subgraph, layer: WeightedNode) -> None:
        name = layer.node.input[0]
        data = editor.once(("dynamic", name), lambda: _quantize_at_run_time(editor, name))
        multiply_in_integers(editor, layer, data, scheme.weight_bits)

    warnings: tuple[str, ...] = ()
    if convs := len(layers) - len(products):
        outcome = "stay in float, as they would run" if products else "run"
        warnings = (f"{convs} Conv node(s) {outcome} no faster in dynamic int8; --quantize static suits them",)
    name = Scheme(False, scheme.weight_bits).describe("per channel") if products else "u8u8, per channel"
    return _plan(onnx_model, name, products or layers, replace, warnings)


def plan_weights(onnx_model: OnnxModel, options: CompileOptions) -> QuantizationPlan:
    model, bits = onnx_model.model, options.weight_bits
    per_channel = standard_opset(model) >= PER_CHANNEL_OPSET
    packed = bits <= 4 and standard_opset(model) >= INT4_OPSET and model.ir_version >= INT4_IR_VERSION
    layers = [
        layer
        for layer in find_layers(onnx_model)
        if layer.size >= options.min_weight_size and layer.channels >= options.min_weight_channels
    ]

    def replace(editor: Subgraph, layer: WeightedNode) -> None:
        name, axis = layer.node.input[1], layer.axis if per_channel else None
        element = TensorProto.INT4 if packed else TensorProto.INT8
        layer.node.input[1] = editor.once(
            ("weight", name, axis),
            lambda: dequantized(editor, name, *rounded(editor, name, axis, bits, element=element), axis),
        )
        editor.nodes.append(layer.node)

    warnings = []
    if not per_channel:
        warnings.append(f"each weight has one scale, since one per channel needs opset {PER_CHANNEL_OPSET}")
    if bits <= 4 and not packed:
        warnings.append(f"each weight takes a whole byte, since int4 needs opset {INT4_OPSET}")
    scheme = f"{bits}-bit weights in {'int4' if packed else 'int8'}, per {'channel' if per_channel else 'tensor'}"
    return _plan(onnx_model, scheme, layers, replace, tuple(warnings))


def _plan(
    onnx_model: OnnxModel,
    scheme: str,
    layers: Sequence[WeightedNode],
    replace: Callable[[Subgraph, WeightedNode], None],
    warnings: tuple[str, ...],
) -> QuantizationPlan:
    def rewrite(chosen: frozenset[Place], editor: Subgraph) -> None:
        for place, node in editor.placed_nodes():
            if place in chosen and (layer := layer_at(editor, place, node)):
                replace(editor, layer)
            else:
                editor.nodes.append(node)

    nodes = [QuantizableNode.of(layer.place, layer.node, layer.size) for layer in layers]
    return QuantizationPlan(
        scheme, nodes, lambda chosen: rewritten(onnx_model, partial(rewrite, chosen)), warnings=warnings
    )


def _quantize_at_run_time(editor: Subgraph, name: str) -> tuple[str, str, str]:
    integers, scale, zero_point = (editor.fresh(f"{name}_{part}") for part in ("quantized", "scale", "zero_point"))
    editor.define("DynamicQuantizeLinear", [name], [integers, scale, zero_point])
    return integers, scale, zero_point
