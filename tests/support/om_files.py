"""Small synthetic `.om` files: a real container and graph description, with no kernels to run.

write_om(tmp_path / "net.om", soc="Ascend310P3", inputs=[TensorSpec("x", "float32", (1, 4))])
"""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from edgehaul_core.tensors import TensorSpec

INPUT = TensorSpec("x", "float32", (1, 4))
OUTPUT = TensorSpec("Relu_0:0:y", "float32", (1, 4))

_DTYPES = ["", "float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "int64", "uint32", "uint64"]
_DTYPES += ["bool", "float64"]
_GEAR_KINDS = {"batch": 1, "image_size": 2, "dims": 3}


def write_om(path: Path, **options) -> Path:
    """Write `om_bytes(**options)` to `path`, and return the path."""
    path.write_bytes(om_bytes(**options))
    return path


def om_bytes(
    *,
    name: str = "synthetic",
    soc: str | None = "Ascend310B4",
    inputs: Sequence[TensorSpec] = (INPUT,),
    outputs: Sequence[TensorSpec] = (OUTPUT,),
    generation: str = "C",
    compressed: bool | None = None,
    static_aipp: bool = False,
    dynamic_aipp: Mapping[str, int] | None = None,
    gears: Sequence[Sequence[int]] = (),
    gear_kind: str = "batch",
    gear_order: Sequence[str] | None = None,
    hiai: bool = False,
    encrypted: bool = False,
    external_weights: bool = False,
    model_count: int = 1,
    memory_bytes: int = 4096,
    weights: bytes = bytes(64),
    attributes: Mapping[str, object] | None = None,
) -> bytes:
    """A valid `.om` file.

    An output whose name has no colon is reported as `NAME:0`, as on the hardware. `static_aipp` makes the
    first input, which must be uint8 [N, H, W, 3], take YUV420 bytes. Each gear gives sizes for the None
    dimensions of every input and output, in order. `hiai` implies generation A and no chip. Attributes are
    `compressed` in generation C by default. `attributes` adds to, or replaces, those of the model.

    `dynamic_aipp` has `max_src_image_size` by input. Such an input is given as the source has it, in the layout NCHW
    unless it names another. `gear_order` lists the inputs of atc's --input_shape, which are all by default.
    """
    if hiai:
        generation, soc = "A", None
    graph = Graph(compressed=generation == "C" if compressed is None else compressed)
    for index, spec in enumerate(inputs):
        if spec.name in (dynamic_aipp or {}):
            _add_dynamic_aipp(graph, index, spec, dynamic_aipp, gears)
        else:
            _add_input(graph, index, spec, static_aipp and index == 0, gears)
    if gears:
        _add_gears(graph, inputs, gears, gear_kind, gear_order)
    if external_weights:
        graph.add("weight", "FileConstant")
    _add_outputs(graph, outputs, gears)
    stated = {
        "soc_version": soc,
        "atc_version": None if hiai else "7.6.0.1.220",
        "framework_type": None if hiai else "Onnx",
        "target_type": "LITE" if hiai else "MINI",
        "memory_size": memory_bytes,
        "weight_size": len(weights),
        "attr_model_out_nodes_name": [spec.name for spec in outputs],
        **(attributes or {}),
    }
    root = [(0, graph.model_def(name, stated)), (1, weights)]
    others = [[(0, Graph().model_def(f"part{index}"))] for index in range(1, model_count)]
    return container([root, *others], name=name, generation=generation, hiai=hiai, encrypted=encrypted)


def container(models, *, name="synthetic", generation="C", hiai=False, encrypted=False, gap_bytes=0) -> bytes:
    """The header and tables around `models`, each of which is a list of (partition type, data)."""
    head, entry = ("<I4x", "<I4xQQ") if generation == "C" else ("<I", "<III")
    payload = b""
    for partitions in models:
        table, body = struct.pack(head, len(partitions)), b""
        for kind, data in partitions:
            body += bytes(gap_bytes)
            table += struct.pack(entry, kind, len(body), len(data))
            body += data
        payload += table + body
    header = bytearray(256)
    struct.pack_into("<4sII", header, 0, b"IMOD", 256, 0x10000000 if generation == "A" else 0x20000000)
    struct.pack_into("<BBBB31s", header, 80, encrypted, 0, 3 if hiai else 0, 0, name.encode())
    if generation == "A":
        struct.pack_into("<I20s", header, 152, 2, b"3.51.z.0" if hiai else b"1.11.z.0")
    else:
        struct.pack_into("<II20s", header, 152, 2, len(models), b"1.11.z.0")
    struct.pack_into(*(("<Q", header, 184) if generation == "C" else ("<I", header, 76)), len(payload))
    return bytes(header) + payload


def field(number: int, value: int | str | bytes) -> bytes:
    """One protobuf field."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def varint(value: int) -> bytes:
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


class Graph:
    """A root graph, for files that `om_bytes` cannot describe."""

    def __init__(self, *, compressed: bool = False) -> None:
        self._compressed = compressed
        self._ops: list[bytes] = []
        # The padding makes every code that is used two digits long.
        self._names: dict[str, bool] = {f"unused{index}": False for index in range(130)}
        self._texts: list[str] = []

    def add(self, name, op_type, *, inputs=(), outputs=(), sources=(), attributes=None) -> None:
        """Append an operator. `inputs` and `outputs` come from `tensor`; `sources` are (name, index)."""
        op = field(1, name) + field(2, op_type) + _map(10, self._coded(attributes))
        op += b"".join(field(24, source) + field(25, index) for source, index in sources)
        op += b"".join(field(33, item) for item in inputs) + b"".join(field(34, item) for item in outputs)
        self._ops.append(op)

    def tensor(self, dtype, dimensions, layout="ND", size_bytes=0, attributes=None) -> bytes:
        number = dtype if isinstance(dtype, int) else _DTYPES.index(dtype)
        shape = field(1, b"".join(map(varint, dimensions)))
        described = field(2, number) + field(3, shape) + field(4, layout) + field(10, size_bytes)
        return described + _map(5, self._coded(attributes))

    def model_def(self, name="synthetic", attributes=None) -> bytes:
        codebook = {
            "om_compress_version": 1,
            "attr_name_enum": list(self._names),
            "attrs_use_string_value": list(self._names.values()),
            "attr_value_enum": self._texts,
        }
        stated = {**(codebook if self._compressed else {}), **(attributes or {})}
        return field(1, name) + field(7, b"".join(field(6, op) for op in self._ops)) + _map(11, stated)

    def _coded(self, attributes):
        if not self._compressed:
            return attributes or {}
        coded = {}
        for name, value in (attributes or {}).items():
            items = value if isinstance(value, list) else [value]
            self._names[name] = bool(items) and isinstance(items[0], str)
            if self._names[name]:
                indices = list(range(len(self._texts), len(self._texts) + len(items)))
                self._texts += items
                value = indices if isinstance(value, list) else indices[0]
            high, low = divmod(list(self._names).index(name), 127)
            coded[bytes([0, low + 1, high + 1])] = value
        return coded


def _map(number, attributes) -> bytes:
    stated = ((key, value) for key, value in attributes.items() if value is not None)
    return b"".join(field(number, field(1, key) + field(2, _attribute(value))) for key, value in stated)


def _attribute(value) -> bytes:
    if isinstance(value, dict):
        return field(10, _map(2, value))
    if isinstance(value, list):
        return field(1, b"".join(map(_attribute, value)))
    return field(5 if isinstance(value, bool) else 3 if isinstance(value, int) else 2, value)


def _dimensions(spec, gear=()) -> list[int]:
    sizes = iter(gear)
    return [-2] if spec.shape is None else [n if isinstance(n, int) else next(sizes, -1) for n in spec.shape]


def _dense_bytes(spec, dimensions) -> int:
    return 0 if min(dimensions, default=0) < 0 else math.prod(dimensions) * np.dtype(spec.dtype).itemsize


def _add_input(graph, index, spec, static_aipp, gears) -> None:
    dimensions = _dimensions(spec, max(gears, key=math.prod, default=()))
    attributes = {"index": index}
    layout, size_bytes = spec.layout or "ND", _dense_bytes(spec, dimensions)
    if gears:
        attributes["_mbatch_origin_input_dims"] = _dimensions(spec)
    if static_aipp:
        batch, height, width, _ = dimensions
        layout, size_bytes = "NHWC", batch * height * width * 3 // 2
        settings = {"aipp_mode": 1, "input_format": 1, "src_image_size_w": width, "src_image_size_h": height}
        attributes["_data_related_aipp_mode"] = "static_aipp"
        attributes |= {"aipp": settings, "input_dims": [batch, height * 3 // 2, width, 1]}
    size_bytes = spec.size_bytes or size_bytes
    exact, padded = (graph.tensor(spec.dtype, dimensions, layout, size_bytes + pad) for pad in (0, 32))
    graph.add(spec.name, "Data", inputs=[exact], outputs=[padded], attributes=attributes)


def _add_dynamic_aipp(graph, index, spec, sizes_bytes, gears) -> None:
    shapes, most_bytes = [_dimensions(spec, gear) for gear in gears or [()]], sizes_bytes[spec.name]
    kind = f"{spec.layout or 'NCHW'}:DT_{spec.dtype.upper().removesuffix('32')}:{spec.name}"
    partner = "ascend_dynamic_aipp_data" + ("" if spec.name == next(iter(sizes_bytes)) else f"_{spec.name}_0_aipp")
    settings = {"aipp_mode": 2, "input_format": 0, "related_input_rank": index, "max_src_image_size": most_bytes}
    attributes = {
        "index": index,
        "aipp": settings,
        "_data_related_aipp_mode": "dynamic_aipp",
        "_data_aipp_data_name_map": partner,
        "_dynamic_aipp_input_dims": [_dimensions(spec)[0], -1, -1, -1],
        "_aipp_inputs": [f"{kind}:{_dense_bytes(spec, s)}:{len(s)}:{','.join(map(str, s))}" for s in shapes],
    }
    picture = graph.tensor("uint8", [1, most_bytes], "NHWC", most_bytes)
    graph.add(spec.name, "Data", inputs=[picture], outputs=[picture], attributes=attributes)
    size_bytes = 64 + 96 * max(shape[0] for shape in shapes)
    parameters = graph.tensor("uint8", [size_bytes], size_bytes=size_bytes)
    attributes = {"aipp": settings, "_data_related_aipp_mode": "dynamic_aipp_conf"}
    graph.add(partner, "AippData", inputs=[parameters], outputs=[parameters], attributes=attributes)


def _add_gears(graph, inputs, gears, kind, order) -> None:
    selector = graph.tensor("int32", [len(gears[0])], size_bytes=4 * len(gears[0]))
    graph.add("ascend_mbatch_shape_data", "Data", inputs=[selector], attributes={"index": len(inputs)})
    attributes = {
        "_batch_num": len(gears),
        "mbatch_dynamic_type": _GEAR_KINDS[kind],
        "user_designate_shape_order": list(order or [spec.name for spec in inputs]),
        **{f"_pred_value_{index}": list(gear) for index, gear in enumerate(gears)},
    }
    graph.add("ascend_mbatch_shape_case", "Case", attributes=attributes)


def _add_outputs(graph, outputs, gears) -> None:
    tensors = []
    for spec in outputs:
        dimensions = _dimensions(spec, max(gears, key=math.prod, default=()))
        tensors.append(graph.tensor(spec.dtype, dimensions, spec.layout or "ND", _dense_bytes(spec, dimensions) + 32))
    shapes = [
        ",".join(map(str, [number, index, *_dimensions(spec, gear)]))
        for number, gear in enumerate(gears)
        for index, spec in enumerate(outputs)
    ]
    sources = [(spec.name.partition(":")[0], 0) for spec in outputs]
    attributes = {"_dynamic_output_dims": shapes} if gears else {}
    graph.add("Node_Output", "NetOutput", inputs=tensors, sources=sources, attributes=attributes)
