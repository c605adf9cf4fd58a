"""Finding the nodes for which a runtime has no kernel. Importing this imports `onnx`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import onnx
import onnx.inliner

from edgehaul.check.onnx_file import read_onnx
from edgehaul.compiler.formats.ort import save_optimized
from edgehaul.compiler.graph.model import SMALL_BYTES
from edgehaul.compiler.graph.weightless import stub_of
from edgehaul.compiler.opsets.schemas import schema_at
from edgehaul.deploy.kernels.table import KernelTable, MissingKernel, split, takes
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.formats import OnnxHeader, external_paths
from edgehaul_core.formats.onnx.contents import DEFAULT_DOMAIN, qualified

_ONNX_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError)
_TYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items() if number}


def missing_in_flat(
    operators: Iterable[str], opsets: Mapping[str, int], table: KernelTable
) -> tuple[MissingKernel, ...]:
    """For an `.ort`, whose nodes run just as they are stored. Types are not looked at."""
    found = []
    for operator in operators:
        opset = opsets.get(split(operator)[0], 0)
        schema = _schema(operator, opset)
        if not table.candidates(operator, schema.since_version if schema else 0, opset):
            found.append(MissingKernel(operator, opset))
    return tuple(found)


def missing_in_onnx(model: Path, header: OnnxHeader, table: KernelTable) -> tuple[MissingKernel, ...]:
    """A node needs no kernel if the runtime rewrites it, so what the host's runtime rewrites is not reported."""
    missing = _search(model, table)
    if missing:
        external_paths(model, header)
        # Where the host cannot load the model either, that bears the findings out.
        with scratch_folder() as scratch, suppress(EdgehaulError):
            rewritten = scratch / "model.onnx"
            save_optimized(model, rewritten, {"session.optimized_model_external_initializers_file_name": "weights"})
            missing &= _search(rewritten, table)
    return tuple(sorted(missing))


def _search(path: Path, table: KernelTable) -> set[MissingKernel]:
    model = _typed(read_onnx(path))
    opsets = {entry.domain or DEFAULT_DOMAIN: entry.version for entry in model.opset_import}
    functions = {qualified(function.domain, function.name) for function in model.functions}
    missing = set()
    for node, types in _nodes(model.graph, ChainMap()):
        operator = qualified(node.domain, node.op_type)
        opset = opsets.get(node.domain or DEFAULT_DOMAIN, 0)
        schema = _schema(operator, opset)
        if operator == "Constant" or operator in functions or (schema and _expands(schema)):
            continue
        kernels = table.candidates(operator, schema.since_version if schema else 0, opset)
        bound = _bound_types(node, schema, types) if schema else {}
        if not any(takes(kernel, bound) for kernel in kernels):
            judged = {constraint.name for kernel in kernels for constraint in kernel.types}
            names = dict.fromkeys(name for variable, name in bound.items() if variable in judged)
            missing.add(MissingKernel(operator, opset, tuple(names)))
    return missing


def _typed(model: onnx.ModelProto) -> onnx.ModelProto:
    """With local functions inlined and types inferred, as far as `onnx` manages. Large weights are dropped."""
    for weight in model.graph.initializer:
        if weight.ByteSize() > SMALL_BYTES:
            weight.CopyFrom(stub_of(weight))
    if model.functions:
        with suppress(*_ONNX_ERRORS):
            model = onnx.inliner.inline_local_functions(model)
    with suppress(*_ONNX_ERRORS):
        model = onnx.shape_inference.infer_shapes(model)
    return model


def _nodes(graph: onnx.GraphProto, outer: ChainMap[str, int]) -> Iterator[tuple[onnx.NodeProto, Mapping[str, int]]]:
    """Every node, also of subgraphs, with the element types of the tensors that it can see."""
    own = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.input, *graph.output)}
    types = outer.new_child(own | {weight.name: weight.data_type for weight in graph.initializer})
    for node in graph.node:
        yield node, types
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g, types)


def _schema(operator: str, opset: int) -> onnx.defs.OpSchema | None:
    domain, name = split(operator)
    return schema_at(name, opset, "" if domain == DEFAULT_DOMAIN else domain)


def _expands(schema: onnx.defs.OpSchema) -> bool:
    """Whether a runtime that lacks the kernel can put the operator's function body in its place."""
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _bound_types(node: onnx.NodeProto, schema: onnx.defs.OpSchema, types: Mapping[str, int]) -> dict[str, str]:
    """The element type of each type variable for which one is known."""
    bound: dict[str, str] = {}
    for formals, names in ((schema.inputs, node.input), (schema.outputs, node.output)):
        for formal, name in zip(formals, names, strict=False):
            if name and formal.is_homogeneous and (element := _TYPE_NAMES.get(types.get(name, 0))):
                bound.setdefault(formal.type_str, element)
    return bound
