"""Refuses a Slice that cuts a free axis only at sizes above the traced ones, as `x[..., :16000]` does.

pnnx drops it, since it changes neither trace, and no trial is large enough to notice.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx import NodeProto, TensorProto, helper, numpy_helper

from edgehaul.check.host_runtime import load_on_host
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.names import NameGenerator
from edgehaul.compiler.graph.traversal import input_at, is_standard, label_of
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.tensors import Tensors

_OPEN_END = 10**7
"""Exporters write a number above this, usually the largest integer, for a bound that was left out."""


def require_slices_traced(lowered: OnnxModel, traces: Sequence[Tensors], scratch: Path) -> None:
    """`traces` holds the inputs of pnnx's two traces. `scratch` is a file that may be written."""
    constants = {tensor.name: tensor for tensor in lowered.model.graph.initializer}
    bounded = [(node, *bound) for node in lowered.model.graph.node for bound in _bounds(node, constants)]
    if not bounded:
        return
    probe, names = lowered.copy(), NameGenerator(lowered.model)
    shape_of = {name: names.fresh("traced_shape") for node, _, _ in bounded for name in (node.input[0], node.output[0])}
    for name, shape in shape_of.items():
        probe.model.graph.node.append(helper.make_node("Shape", [name], [shape]))
        probe.model.graph.output.append(helper.make_tensor_value_info(shape, TensorProto.INT64, [None]))
    probe.write(scratch)
    answers = list(map(load_on_host(scratch, optimize=False).run, traces))
    for node, axis, bound in bounded:
        before, after = ([each[shape_of[name]][axis] for each in answers] for name in (node.input[0], node.output[0]))
        if before == after and len(set(before)) > 1:
            raise UnsupportedModelError(
                f"{label_of(node)} limits a free axis to {bound} elements, and pnnx would drop that limit",
                hint="Fix the sizes with --input-shape.",
            )


def _bounds(node: NodeProto, constants: dict[str, TensorProto]) -> Iterator[tuple[int, int]]:
    """Each axis of which a Slice takes the first or the last elements, with their constant number."""
    given = [name for name in node.input[1:4] if name]
    if node.op_type == "Slice" and is_standard(node) and all(name in constants for name in given):
        starts, ends, *rest = (numpy_helper.to_array(constants[name]).tolist() for name in given)
        for axis, start, end in zip(rest[0] if input_at(node, 3) else range(len(starts)), starts, ends, strict=True):
            yield from ((axis, bound) for bound in (-start, end) if 0 < bound < _OPEN_END)
