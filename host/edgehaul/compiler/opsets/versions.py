"""The pass that fits a model's opsets and IR version to what was asked for and what the target accepts."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import ModelProto, TensorProto, TypeProto

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import UNCHANGED, PassResult, changed
from edgehaul.compiler.graph.traversal import (
    FREE_WEIGHTS_IR_VERSION,
    all_graphs,
    all_imports,
    all_nodes,
    all_tensors,
    is_standard,
    label_of,
    weight_names,
)
from edgehaul.compiler.opsets.converter import convert_opset, ir_version_of, model_opset
from edgehaul.compiler.opsets.functions import inline_functions
from edgehaul.compiler.opsets.schemas import schema_at
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.formats.onnx.contents import DEFAULT_DOMAIN

_ML = "ai.onnx.ml"
_FUNCTIONS_IR_VERSION = 8
_LAST_ELEMENT_TYPE = {3: 15, 4: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26, 14: 28}
"""For each IR version that added element types, the highest number in TensorProto.DataType."""

_CONTAINER_IR_VERSIONS = {"sequence_type": 6, "sparse_tensor_type": 8, "optional_type": 8}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def fit_versions(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    """Convert to the opset of the options, or else down to the target's, and lower the IR version likewise.

    Raises UnsupportedModelError, after which the model may be partly converted.
    """
    model, limits = onnx_model.model, config.target.max_opsets
    current, wanted, limit = model_opset(model), config.options.opset, limits.get(DEFAULT_DOMAIN)
    if wanted is not None and limit is not None and wanted > limit:
        raise UnsupportedModelError(
            f"opset {wanted} was asked for, but the runtime accepts up to {limit}",
            hint=f"Choose opset {limit} or lower, or upgrade the runtime.",
        )
    if wanted is None and current is not None and limit is not None and current > limit:
        wanted = limit
    done = ["" if wanted is None else convert_opset(onnx_model, wanted).detail, _lower_ml(model, limits.get(_ML))]

    before, ir_limit = model.ir_version, config.target.max_ir_version or model.ir_version
    ir_version = min(before, ir_limit)
    if wanted is not None and current is not None and wanted < current:
        ir_version = min(ir_version, max(ir_version_of(wanted), FREE_WEIGHTS_IR_VERSION))
    if ir_version < before:
        if any(needed > ir_version for needed, _ in _function_features(model)):
            inline_functions(onnx_model)
            done.append("inlined the local functions")
        needed, feature = max(_features(model), default=(0, ""))
        if needed > ir_limit:
            raise UnsupportedModelError(
                f"the model uses {feature}, which needs IR version {needed}; the runtime accepts up to {ir_limit}",
                hint="Upgrade the runtime, or export the model without it.",
            )
        model.ir_version = min(before, max(ir_version, needed))
        done.append(f"IR version {before} to {model.ir_version}" if model.ir_version < before else "")
    return changed("; ".join(filter(None, done))) if any(done) else UNCHANGED


def _lower_ml(model: ModelProto, limit: int | None) -> str:
    above = [
        entry for entry in all_imports(model) if entry.domain == _ML and limit is not None and entry.version > limit
    ]
    if not above or limit is None:
        return ""
    current = max(entry.version for entry in above)
    schemas = [(node, schema_at(node.op_type, current, _ML)) for node in all_nodes(model) if node.domain == _ML]
    needs = [(schema.since_version if schema else current, node.op_type, label_of(node)) for node, schema in schemas]
    lowest, op_type, name = max(needs, default=(0, "", ""))
    if lowest > limit:
        raise UnsupportedModelError(
            f"the model cannot be converted to {_ML} opset {limit}: the {op_type} node {name!r} has no equivalent. "
            f"The lowest {_ML} opset that it can reach is {lowest}",
            hint=f"Export the model for {_ML} opset {limit}, or upgrade the runtime.",
        )
    for entry in above:
        entry.version = limit
    return f"{_ML} opset {current} to {limit}"


def _function_features(model: ModelProto) -> Iterator[tuple[int, str]]:
    for function in model.functions:
        yield _FUNCTIONS_IR_VERSION, f"the local function {function.name}"
        if function.attribute_proto:
            yield 9, f"default attributes in {function.name}"
        if function.overload:
            yield 10, f"an overload of {function.name}"


def _features(model: ModelProto) -> Iterator[tuple[int, str]]:
    """Yield each IR feature that the model uses, with its first IR version. Old runtimes ignore new metadata."""
    yield from _function_features(model)
    if model.configuration:
        yield 11, "a multi-device configuration"
    for tensor in all_tensors(model):
        yield _element_feature(tensor.data_type, tensor.name)
    for node in filter(is_standard, all_nodes(model)):
        for attribute in node.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i in TensorProto.DataType.values():
                yield _element_feature(attribute.i, node.output[0])
    for graph in all_graphs(model):
        if graph.sparse_initializer:
            yield 6, f"the sparse weight {graph.sparse_initializer[0].values.name!r}"
        if weight_names(graph) - {value.name for value in graph.input}:
            yield FREE_WEIGHTS_IR_VERSION, "a weight that is not listed as an input"
        for value in (*graph.input, *graph.output, *graph.value_info):
            yield from _type_features(value.type, value.name)


def _type_features(kind: TypeProto, name: str) -> Iterator[tuple[int, str]]:
    field = kind.WhichOneof("value")
    if field == "tensor_type":
        yield _element_feature(kind.tensor_type.elem_type, name)
    elif field in _CONTAINER_IR_VERSIONS:
        yield _CONTAINER_IR_VERSIONS[field], f"the {field.replace('_', ' ')} of {name!r}"
        if isinstance(inner := getattr(kind, field).elem_type, TypeProto):
            yield from _type_features(inner, name)


def _element_feature(element_type: int, name: str) -> tuple[int, str]:
    needed = next((ir for ir, last in _LAST_ELEMENT_TYPE.items() if element_type <= last), max(_LAST_ELEMENT_TYPE) + 1)
    known = element_type in TensorProto.DataType.values()
    type_name = TensorProto.DataType.Name(element_type).lower() if known else element_type
    return needed, f"the element type {type_name} in {name!r}"
