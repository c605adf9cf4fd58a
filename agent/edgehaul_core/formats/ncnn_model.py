"""Edgehaul's `.ncnn` file: ncnn's `.param` and `.bin` in one, after what they leave out of the model's interface.

8 bytes    EHNCNN\\r\\n
24 bytes   little-endian: the schema and the interface's length (32 bits), the graph's and the weights' (64 bits)
interface  JSON of `NcnnInterface`
graph      the text of the `.param` file
weights    the `.bin` file, from the next multiple of 64 bytes
"""

from __future__ import annotations

import json
import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Optional

from edgehaul_core.errors import VersionMismatchError
from edgehaul_core.files import format_size
from edgehaul_core.formats.binary.source import BoundedReader, open_source
from edgehaul_core.formats.model import Facts, ModelHeader, Tables
from edgehaul_core.formats.ncnn_graph import NcnnLayer, format_layers, parse_layers
from edgehaul_core.serialization import UnknownKeyError, from_data, to_data
from edgehaul_core.tensors import Dimension, TensorSpec

MAGIC = b"EHNCNN\r\n"
INPUT_DTYPES = ("float32", "float16", "uint8")
OUTPUT_DTYPES = ("float32", "float16")
"""ncnn takes and gives float32, which holds each of these exactly."""

_SCHEMA = 1
_START = struct.Struct("<8sIIQQ")
_ALIGNMENT_BYTES = 64
_MAX_TEXT_BYTES = 4 * 2**20


@dataclass(frozen=True)
class NcnnTensor:
    """An input or output under the model's own name, and the `blob` that holds it in ncnn.

    A blob's shape lacks the `batch_axis`. If an input is `by_rows`, the graph runs once for each index of its first
    axis, and the outputs are joined along theirs. `run_shape` is an output's shape after one run, if that never varies.
    """

    name: str
    dtype: str
    shape: Optional[tuple[Dimension, ...]]
    blob: str
    batch_axis: Optional[int] = None
    by_rows: bool = False
    run_shape: Optional[tuple[int, ...]] = None

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.name, self.dtype, self.shape)


@dataclass(frozen=True)
class FreeSizes:
    """The sizes of free dimensions, other than the batch, for which the graph was found to answer as its source."""

    smallest: int = 1
    multiple: int = 1

    def __str__(self) -> str:
        return f"multiples of {self.multiple} from {self.smallest}" if self.multiple > 1 else f"{self.smallest} or more"


@dataclass(frozen=True)
class NcnnInterface:
    """`nodes` gives the ONNX node behind each layer that has weights.

    `from_float16` describes the ONNX model, and `assumed_range` is the text of that entry in its metadata.
    """

    name: str
    converter: str
    inputs: tuple[NcnnTensor, ...]
    outputs: tuple[NcnnTensor, ...]
    free_sizes: Optional[FreeSizes] = None
    from_float16: bool = False
    nodes: dict[str, str] = field(default_factory=dict)
    assumed_range: Optional[str] = None


class NcnnContents(NamedTuple):
    interface: NcnnInterface
    layers: list[NcnnLayer]
    weights_offset: int


@dataclass(frozen=True)
class NcnnHeader(ModelHeader):
    """`operators` counts the layers of each type. `bindings` are the inputs, and then the outputs."""

    converter: str
    operators: dict[str, int]
    int8_layers: int
    weight_bytes: int
    bindings: tuple[NcnnTensor, ...]
    free_sizes: Optional[FreeSizes]
    from_float16: bool

    def wrong_backend_hint(self) -> str:
        return "Choose --backend ncnn, or give the ONNX model that it was made from."

    def named_operators(self) -> tuple[str, ...]:
        return tuple(self.operators)

    def is_quantized(self) -> bool:
        return self.int8_layers > 0

    def computes_in_float16(self) -> Optional[bool]:
        return self.from_float16

    def facts(self) -> Facts:
        yield "converter", self.converter
        yield "layers", sum(self.operators.values())
        yield "int8 layers", self.int8_layers or None
        yield "weights", format_size(self.weight_bytes)
        yield "free sizes", self.free_sizes
        yield "batches", "computed row by row" if any(tensor.by_rows for tensor in self.bindings) else None

    def tables(self) -> Tables:
        yield ("TENSOR", "BLOB", "BATCH AXIS"), [(each.name, each.blob, each.batch_axis) for each in self.bindings]


def read_ncnn(source: BoundedReader) -> NcnnHeader:
    interface, layers, weights_offset = _contents(source)
    return NcnnHeader(
        format="ncnn",
        name=interface.name,
        size_bytes=source.size_bytes,
        inputs=tuple(tensor.spec for tensor in interface.inputs),
        outputs=tuple(tensor.spec for tensor in interface.outputs),
        converter=interface.converter,
        operators=dict(sorted(Counter(layer.type for layer in layers).items())),
        int8_layers=sum(layer.is_int8 for layer in layers),
        weight_bytes=source.size_bytes - weights_offset,
        bindings=interface.inputs + interface.outputs,
        free_sizes=interface.free_sizes,
        from_float16=interface.from_float16,
    )


def read_ncnn_contents(path: Path) -> NcnnContents:
    with open_source(path) as source:
        return _contents(source)


def pack_ncnn(interface: NcnnInterface, layers: Sequence[NcnnLayer], weights: bytes) -> bytes:
    described, graph = json.dumps(to_data(interface), separators=(",", ":")).encode(), format_layers(layers).encode()
    start = _START.pack(MAGIC, _SCHEMA, len(described), len(graph), len(weights)) + described + graph
    return b"".join([start, bytes(-len(start) % _ALIGNMENT_BYTES), weights])


def _contents(source: BoundedReader) -> NcnnContents:
    _, schema, interface_bytes, graph_bytes, weight_bytes = _START.unpack(source.read(0, _START.size))
    if schema != _SCHEMA:
        raise _newer(source, f"its schema is {schema}, not {_SCHEMA}")
    text_end = _START.size + interface_bytes + graph_bytes
    weights_offset = text_end + -text_end % _ALIGNMENT_BYTES
    if (declared := weights_offset + weight_bytes) != source.size_bytes:
        fault = "is truncated" if declared > source.size_bytes else "has bytes after its end"
        raise source.corrupt(f"{fault}: it declares {declared} bytes, and holds {source.size_bytes}")
    if max(interface_bytes, graph_bytes) > _MAX_TEXT_BYTES:
        raise source.over_limit(_MAX_TEXT_BYTES, "bytes for its graph")
    try:
        interface = from_data(NcnnInterface, json.loads(source.read(_START.size, interface_bytes).decode()))
        layers = parse_layers(source.read(_START.size + interface_bytes, graph_bytes).decode("ascii"))
        _require_bound(interface, layers)
    except UnknownKeyError as error:
        raise _newer(source, str(error)) from error
    except (ValueError, RecursionError) as error:
        raise source.corrupt(f"is damaged: {error!s:.200}") from error
    return NcnnContents(interface, layers, weights_offset)


def _newer(source: BoundedReader, sign: str) -> VersionMismatchError:
    return VersionMismatchError(
        f"{source.name} is damaged, or a newer Edgehaul wrote it: {sign}",
        hint="Upgrade, or compile its ONNX source again.",
    )


def _require_bound(interface: NcnnInterface, layers: Sequence[NcnnLayer]) -> None:
    # JSON can spell half of a surrogate pair, which no output could encode.
    json.dumps(to_data(interface), ensure_ascii=False).encode()
    fed = {blob for layer in layers if layer.type == "Input" for blob in layer.outputs}
    made = {blob for layer in layers for blob in layer.outputs}
    if fed != {each.blob for each in interface.inputs} or not made >= {each.blob for each in interface.outputs}:
        raise ValueError("its inputs and outputs are not those of its graph")
    for tensors, dtypes in ((interface.inputs, INPUT_DTYPES), (interface.outputs, OUTPUT_DTYPES)):
        for tensor in tensors:
            sizes = [size for size in (*(tensor.shape or ()), *(tensor.run_shape or ())) if isinstance(size, int)]
            if tensor.dtype not in dtypes or not all(0 <= size < 2**31 for size in sizes):
                raise ValueError(f"the type or shape of {tensor.name!r} is impossible")
    for tensor in interface.inputs:
        if not (tensor.shape and 0 <= (tensor.batch_axis or 0) < len(tensor.shape)):
            raise ValueError(f"the shape or batch axis of {tensor.name!r} is impossible")
    if (free := interface.free_sizes) and min(free.smallest, free.multiple) < 1:
        raise ValueError("its free sizes are not positive")
