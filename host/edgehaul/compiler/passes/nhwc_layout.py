"""`--layout nhwc`: puts channels last by adding a Transpose at each input and output that has four axes."""

from __future__ import annotations

from onnx import GraphProto, ValueInfoProto, helper

from edgehaul.check.interface import TO_NCHW, TO_NHWC
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.names import NameGenerator
from edgehaul.compiler.graph.result import UNCHANGED, PassResult, changed
from edgehaul.compiler.graph.traversal import rename_reads, standard_opset, weight_names
from edgehaul_core.errors import UsageError

_DEFAULT_OPSET = 13
"""The standard opset to import if the model imports only other domains."""


def run(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    if config.options.layout != "nhwc":
        return UNCHANGED
    graph = onnx_model.model.graph
    weights = weight_names(graph)
    inputs = [value for value in graph.input if _is_image(value) and value.name not in weights]
    outputs = [value for value in graph.output if _is_image(value)]
    if not inputs and not outputs:
        raise UsageError(
            "--layout nhwc needs an input or output that is declared with four axes, and the model has none",
            hint="Leave --layout out.",
        )
    fresh = NameGenerator(onnx_model.model, first_suffix=1).fresh
    inner = {value.name: fresh(f"{value.name}_nchw") for value in (*inputs, *outputs)}
    _rename(graph, inner)
    entering = dict.fromkeys(value.name for value in inputs)
    for name, renamed in inner.items():
        # An input that is also an output is already as the caller wants it.
        source, result, order = (name, renamed, TO_NCHW) if name in entering else (renamed, name, TO_NHWC)
        graph.node.append(helper.make_node("Transpose", [source], [result], fresh(f"{name}_layout"), perm=order))
    graph.node.sort(key=lambda node: not (node.input and node.input[0] in entering))
    for value in (*inputs, *outputs):
        dims = value.type.tensor_type.shape.dim
        dims.append(dims[1])
        del dims[1]
    if not standard_opset(onnx_model.model):
        onnx_model.model.opset_import.add(domain="", version=_DEFAULT_OPSET)
    return changed(f"transposed {', '.join(inner)}")


def _is_image(value: ValueInfoProto) -> bool:
    return len(value.type.tensor_type.shape.dim) == 4


def _rename(graph: GraphProto, names: dict[str, str]) -> None:
    """Renames values everywhere but among the graph's inputs and outputs."""
    for node in graph.node:
        rename_reads(node, names)
        node.output[:] = [names.get(name, name) for name in node.output]
    for tensor in graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    for value in graph.value_info:
        value.name = names.get(value.name, value.name)
