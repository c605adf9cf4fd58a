"""Finds the ONNX node behind each of ncnn's layers by its weights, and turns the quantized ones into int8 layers.

pnnx renames every layer, but leaves weights as they are. ncnn's `.bin` has no index: the layers read it in turn.
"""

from __future__ import annotations

import hashlib
import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgehaul.compiler.ncnn.lowering import Int8Scales, LoweredWeights
from edgehaul_core.formats.ncnn_graph import INT8_SETTING, INT8_TYPES, NcnnLayer

_FLOAT_BYTES = 4
_INT8_TAG = struct.pack("<I", 0x000D4B38)
_REQUANTIZES = 100
"""Added to the int8 setting of a convolution whose output is int8 too."""
_CONVOLUTIONS = ("Convolution", "ConvolutionDepthWise")


@dataclass(frozen=True)
class WeightSpan:
    """A layer's part of the `.bin`: a tag and `count` weights from `start`, and then any bias until `end`."""

    start: int
    count: int
    end: int
    node: str
    int8: Int8Scales | None


def locate_weights(layers: Sequence[NcnnLayer], data: bytes, known: Sequence[LoweredWeights]) -> dict[str, WeightSpan]:
    """By layer name. A span counts only if it holds a node's very weights, so a layer of unknown size does no harm."""
    by_content = defaultdict(list)
    for weights in known:
        by_content[hashlib.sha256(weights.values.tobytes()).digest()].append(weights)
    spans, start = {}, 0
    for layer in layers:
        end = start + _FLOAT_BYTES * _stored_floats(layer)
        layer = _as_inner_product(layer)
        if layer.type in INT8_TYPES:
            count = layer.integer(2 if layer.type == "InnerProduct" else 6)
            content = memoryview(data)[start + _FLOAT_BYTES :][: _FLOAT_BYTES * count]
            if users := by_content.get(hashlib.sha256(content).digest()):
                spans[layer.name] = WeightSpan(start, count, end, users[0].node, _shared_scales(layer, users))
        start = end
    return spans


def with_int8(
    layers: Sequence[NcnnLayer], data: bytes, spans: Mapping[str, WeightSpan]
) -> tuple[list[NcnnLayer], bytes]:
    """Store the quantized layers as `ncnn2int8` does. Its scales are integers for each unit, the inverse of ONNX's."""
    readers = {blob: layer for layer in layers for blob in layer.inputs}
    result, pieces, copied = [], [], 0
    for layer in layers:
        span = spans.get(layer.name)
        if span and span.int8:
            layer = _as_inner_product(layer)
            values = np.frombuffer(data, np.float32, span.count, span.start + _FLOAT_BYTES)
            steps = span.int8.weights
            integers = np.rint(values.reshape(len(steps), -1) / steps[:, None]).clip(-127, 127).astype(np.int8)
            has_bias = layer.integer(1 if layer.type == "InnerProduct" else 5)
            bias = data[span.end - _FLOAT_BYTES * layer.integer(0) * has_bias : span.end]
            following = _next_scale(layer, readers, spans)
            scales = [*steps[:: len(steps) // _scale_count(layer)], span.int8.input, *filter(None, [following])]
            pieces += [data[copied : span.start], _INT8_TAG, integers.tobytes(), bytes(-span.count % 4), bias]
            pieces.append((1 / np.array(scales, np.float64)).astype("<f4").tobytes())
            copied, layer = span.end, layer.with_setting(INT8_SETTING, 1 + _REQUANTIZES * (following is not None))
        result.append(layer)
    return result, b"".join([*pieces, data[copied:]])


def _as_inner_product(layer: NcnnLayer) -> NcnnLayer:
    """A Gemm that multiplies rows by weights, as the InnerProduct that does the same. Any other layer as it is.

    Gemm's own int8 has one scale for all its weights, and ignores the calibrated range of its input.
    """
    get, numbers = layer.integer, {setting.partition("=")[0] for setting in layer.settings}
    is_plain = layer.type == "Gemm" and len(layer.inputs) == 1 and numbers <= set(map(str, range(2, 11)))
    if not (is_plain and (get(2), get(3), get(4), get(5)) == (0, 1, 0, 1) and get(10) in (-1, 4)):
        return layer
    return replace(
        layer, type="InnerProduct", settings=(f"0={get(8)}", f"1={int(get(10) == 4)}", f"2={get(8) * get(9)}")
    )


def _scale_count(layer: NcnnLayer) -> int:
    return layer.integer(7, 1) if layer.type == "ConvolutionDepthWise" else layer.integer(0)


def _shared_scales(layer: NcnnLayer, users: Sequence[LoweredWeights]) -> Int8Scales | None:
    """Nodes with equal weights cannot be told apart, so they take the widest range. A group has a single scale."""
    scales = [user.int8 for user in users if user.int8]
    if len(scales) < len(users) or len(scales[0].weights) != layer.integer(0):
        return None
    groups = scales[0].weights.reshape(_scale_count(layer), -1)
    return max(scales, key=lambda each: each.input) if (groups == groups[:, :1]).all() else None


def _next_scale(layer: NcnnLayer, readers: Mapping[str, NcnnLayer], spans: Mapping[str, WeightSpan]) -> float | None:
    """The input scale of the int8 convolutions that alone read this one, which then spares them a pass over floats."""

    def scales(blob: str) -> Iterator[float | None]:
        reader = readers.get(blob)
        if reader and reader.type == "Split":
            for branch in reader.outputs:
                yield from scales(branch)
        else:
            span = spans.get(reader.name) if reader and reader.type in _CONVOLUTIONS else None
            yield span.int8.input if span and span.int8 else None

    wanted = set(scales(layer.outputs[0]))
    return wanted.pop() if layer.type in _CONVOLUTIONS and len(wanted) == 1 else None


def _stored_floats(layer: NcnnLayer) -> int:
    """What the layer's `load_model` reads, counting a tag as one float. The numbers are those of its settings."""
    get = layer.integer
    if layer.type.startswith(("Convolution", "Deconvolution")):
        takes_weights_as_input = len(layer.inputs) > 1
        return 0 if takes_weights_as_input else 1 + get(6) + get(0) * get(5)
    if layer.type == "Gemm":
        m, n, k = get(7), get(8), get(9)
        addend = {0: 1, 1: m, 2: m, 3: m * n, 4: n}.get(get(10), -1)
        return get(4) * (1 + m * k) + get(5) * (1 + n * k) + get(6) * (1 + addend)
    return {
        "InnerProduct": 1 + get(2) + get(0) * get(1),
        "MemoryData": math.prod(get(number) or 1 for number in (0, 1, 2, 11)) * (get(0) > 0) + (get(21, 1) == 0),
        "PReLU": get(0),
        "BatchNorm": 4 * get(0),
        "LayerNorm": 2 * get(0) * get(2, 1),
        "InstanceNorm": 2 * get(0) * get(2, 1),
        "GroupNorm": 2 * get(1) * get(3, 1),
        "Padding": get(6),
    }.get(layer.type, 0)
