"""The header of an ONNX model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Optional

from edgehaul_core.errors import CorruptModelError, UnsupportedModelError
from edgehaul_core.formats.binary.protobuf import MAX_ITEMS, Field, Fields, Message
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.formats.model import Facts, Weight, abridged
from edgehaul_core.formats.onnx.contents import DEFAULT_DOMAIN, Contents
from edgehaul_core.formats.onnx.descriptors import read_value
from edgehaul_core.formats.onnx.external_data import external_paths
from edgehaul_core.formats.onnx.graph_header import GraphHeader

if TYPE_CHECKING:
    from edgehaul_core.messages import Capabilities

# Field numbers of ModelProto, OperatorSetIdProto and GraphProto.
_IR_VERSION, _PRODUCER, _PRODUCER_VERSION, _GRAPH, _OPSET, _FUNCTION = 1, 2, 3, 7, 8, 25
_OPSET_DOMAIN, _OPSET_VERSION = 1, 2
_GRAPH_NAME, _GRAPH_INPUT, _GRAPH_OUTPUT = 2, 11, 12

_MODEL_FIELDS = frozenset([1, 2, 3, 4, 5, 6, 7, 8, 14, 20, 25, 26])
_ANY_FIELD = range(2**29)
_FIRST_IR_WITH_OPSETS = 3


@dataclass(frozen=True)
class OnnxHeader(GraphHeader):
    """An ONNX model. `name` and `node_count` are the main graph's.

    `operators`, `weight_bytes` and `external_files` also cover subgraphs and local functions. An operator
    that is in `functions` is defined by the model itself. `external_bytes` gives the least size of each of
    `external_files`, whose locations are as stored: `external_paths` makes them safe to open.
    """

    ir_version: int
    opsets: dict[str, int]
    producer: str
    node_count: int
    operators: tuple[str, ...]
    functions: tuple[str, ...]
    weights_listed_as_inputs: tuple[str, ...]
    weight_bytes: int
    external_files: tuple[str, ...]
    external_bytes: dict[str, int]

    def require_fit(self, capabilities: Capabilities) -> None:
        super().require_fit(capabilities)
        limit = capabilities.max_ir_version
        if limit is not None and self.ir_version > limit:
            raise UnsupportedModelError(
                f"the model has IR version {self.ir_version}, "
                f"and the device's {capabilities.runtime} accepts at most {limit}",
                hint=f"Save it with ir_version = {limit}, or upgrade the device's runtime.",
            )

    def wrong_backend_hint(self) -> str:
        return (
            "Push it with --backend cpu. For Ascend, a push that compiles builds the .om with atc, from Huawei's CANN "
            "toolkit (https://www.hiascend.com/software/cann); or push an .om with --source."
        )

    def side_files(self, path: Path) -> dict[str, Path]:
        return external_paths(path, self)

    def require_side_files(self, path: Path) -> None:
        external_paths(path, self)

    def output_zero_points(self) -> Optional[dict[str, int]]:
        return None if any(spec.dtype in ("int8", "uint8") for spec in self.outputs) else {}

    def computes_in_float16(self) -> Optional[bool]:
        # Converters keep float32 inputs and outputs by casting at the edges, which the header does not show.
        return self._has_float16_tensors() or (None if "Cast" in self.operators else False)

    def facts(self) -> Facts:
        yield from super().facts()
        yield "weights as inputs", abridged(self.weights_listed_as_inputs)
        yield "external data", abridged(self.external_files)


def holds_onnx(source: BoundedReader) -> bool:
    """Whether the file is framed as a ModelProto. Protobuf has no signature, and allows any field order."""
    try:
        numbers = {field.number for field in _top_level(source)}
    except (CorruptModelError, UnsupportedModelError):
        return False
    return numbers <= _MODEL_FIELDS and _GRAPH in numbers and not numbers.isdisjoint([_IR_VERSION, _OPSET])


def onnx_weights(source: BoundedReader) -> list[Weight]:
    weights: list[Weight] = []
    Contents(source, frozenset(), weights).add_graph(_model_fields(source).message(_GRAPH))
    return weights


def read_onnx(source: BoundedReader) -> OnnxHeader:
    model = _model_fields(source)
    graph = model.message(_GRAPH)
    interface = graph.pick(_GRAPH_NAME, _GRAPH_INPUT, _GRAPH_OUTPUT)
    listed = [read_value(value) for value in interface.messages(_GRAPH_INPUT)]
    contents = Contents(source, frozenset(spec.name for spec in listed))
    contents.add_graph(graph)
    for function in model.messages(_FUNCTION):
        contents.add_function(function)
    weights = contents.weights_listed_as_inputs
    opsets = (opset.pick(_OPSET_DOMAIN, _OPSET_VERSION) for opset in model.messages(_OPSET))
    return OnnxHeader(
        format="onnx",
        name=interface.label(_GRAPH_NAME),
        size_bytes=source.size_bytes,
        inputs=tuple(spec for spec in listed if spec.name not in weights),
        outputs=tuple(read_value(value) for value in interface.messages(_GRAPH_OUTPUT)),
        ir_version=model.integer(_IR_VERSION),
        opsets={opset.label(_OPSET_DOMAIN) or DEFAULT_DOMAIN: opset.integer(_OPSET_VERSION) for opset in opsets},
        producer=f"{model.label(_PRODUCER)} {model.label(_PRODUCER_VERSION)}".strip(),
        node_count=contents.node_count,
        operators=tuple(sorted(contents.operators)),
        functions=tuple(sorted(contents.functions)),
        weights_listed_as_inputs=tuple(spec.name for spec in listed if spec.name in weights),
        weight_bytes=contents.weight_bytes,
        external_files=tuple(contents.external_bytes),
        external_bytes=contents.external_bytes,
    )


def _whole(source: BoundedReader) -> Message:
    return Message(source, [(0, source.size_bytes)])


def _top_level(source: BoundedReader) -> Iterator[Field]:
    for count, field in enumerate(_whole(source).scan(_ANY_FIELD)):
        if count == MAX_ITEMS:
            raise source.over_limit(MAX_ITEMS, "items in one list")
        yield field


def _model_fields(source: BoundedReader) -> Fields:
    _require_clean_end(source)
    model = _whole(source).pick(_IR_VERSION, _PRODUCER, _PRODUCER_VERSION, _GRAPH, _OPSET, _FUNCTION)
    if not model.has(_GRAPH):
        raise source.corrupt("is truncated, or is not ONNX: it holds no graph")
    # Opsets are written after the graph, so a file that was cut just there is still valid protobuf.
    if not model.has(_OPSET) and model.integer(_IR_VERSION) >= _FIRST_IR_WITH_OPSETS:
        raise source.corrupt("is truncated, or was exported wrongly: it names no opset")
    return model


def _require_clean_end(source: BoundedReader) -> None:
    """Tell bytes that follow a complete model from a break inside it."""
    seen, end = set(), 0
    try:
        for field in _top_level(source):
            seen.add(field.number)
            end = field.end
    except CorruptModelError as error:
        if not {_GRAPH, _OPSET} <= seen:
            raise
        raise source.corrupt(
            f"has {source.size_bytes - end} trailing bytes that are no whole field: "
            "something was appended, or it is truncated"
        ) from error
