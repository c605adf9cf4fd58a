"""Nodes that notice where OpenVINO would silently differ from ONNX, so that such a request is refused.

It holds integers in 32 bits, computes some integer operators in float32, and gathers zeros from outside a tensor. The
guards compute in integers alone, because `--fp16` would narrow their floats.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Optional

import numpy as np

from edgehaul_agent.backends.openvino.runtime import RUNTIME, ov
from edgehaul_core.errors import UnsupportedModelError

ops = ov.opset13
_INT32_LIMIT = 2**31 - 512
"""Float32 holds this and its half exactly, with room for the rounding of a guard's own division."""
_FLOAT32_LIMIT = 2**24
_SUMS = ("Add", "Subtract", "CumSum")
_IN_FLOAT32 = (
    *("Divide", "Mod", "FloorMod", "Power", "MatMul", "TopK"),
    *("ReduceSum", "ReduceProd", "ReduceMean", "ReduceL1", "ReduceL2"),
)
_EXTREMES = ("ReduceMax", "ReduceMin")
"""Rounding keeps the order, so a small result is exact even beside a large mask."""
_OVERFLOW = f"an integer outgrows the 32 bits in which {RUNTIME} computes"
_INEXACT = f"an integer reaches 2^24, from where {RUNTIME} rounds it"
_OUTSIDE = "an index is out of range"


def add_guards(model: Any) -> list[str]:
    """Give `model` a last output with one flag for each returned fault, unless there are none.

    Arithmetic on sizes alone is not guarded: it stays small, and OpenVINO folds it away.
    """
    faults, flags = [], []
    for node in list(_dependent_nodes(model)):
        if found := _guard(node):
            faults.append(f"{found[0]}, at {node.get_type_name()} {node.friendly_name!r}")
            flags.append(ops.reduce_logical_or(ops.reshape(found[1], _integers([-1]), False), _integers([0]), True))
    if flags:
        model.add_results([ops.result(ops.concat(flags, 0))])
    return faults


def _dependent_nodes(model: Any) -> Iterator[Any]:
    """The nodes that depend on a request's values, and each Gather whose indices or range depend on the request."""
    on_values = {parameter.name for parameter in model.get_parameters()}
    on_request = set(on_values)
    for node in model.get_ordered_ops():
        kind, sources = node.get_type_name(), [value.get_node().name for value in node.input_values()]
        is_fixed_shape = kind == "ShapeOf" and node.get_input_partial_shape(0).is_static
        if is_fixed_shape or on_request.isdisjoint(sources):
            continue
        on_request.add(node.name)
        if kind != "ShapeOf" and not on_values.isdisjoint(sources):
            on_values.add(node.name)
        if kind == "Gather":
            if sources[1] in on_request or _has_free_axis(node):
                yield node
        elif node.name in on_values:
            yield node


def _has_free_axis(gather: Any) -> bool:
    shape, axis = gather.get_input_partial_shape(0), gather.input_value(2).get_node()
    if shape.rank.is_dynamic or axis.get_type_name() != "Constant":
        return True
    return bool(shape[int(axis.data.item()) % len(shape)].is_dynamic)


def _guard(node: Any) -> Optional[tuple[str, Any]]:
    """The fault that the node may have, and a tensor that is true where it has."""
    kind, operands, result = node.get_type_name(), node.input_values(), node.output(0)
    if kind == "Gather":
        sizes = ops.gather(ops.shape_of(operands[0]), operands[2], _integers(0))
        return _OUTSIDE, _outside_of(operands[1], sizes)
    if kind == "GatherND":
        return _OUTSIDE, _guard_gather_nd(node)
    kind_of_number = result.get_element_type()
    if kind_of_number.is_dynamic() or not kind_of_number.is_integral_number() or kind_of_number.bitwidth < 32:
        return None
    if kind in _EXTREMES:
        return _INEXACT, _reaches(result, _FLOAT32_LIMIT)
    # An int32 MatMul is a quantized layer, whose sums are scaled to floats anyway.
    if kind in _IN_FLOAT32 and (kind, kind_of_number) != ("MatMul", ov.Type.i32):
        reached = [ops.reshape(_reaches(each, _FLOAT32_LIMIT), _integers([-1]), False) for each in (*operands, result)]
        return _INEXACT, ops.concat(reached, 0)
    if kind_of_number == ov.Type.i32:
        return None
    if kind == "Convert" and operands[0].get_element_type().is_real():
        return _OVERFLOW, _reaches(result, _INT32_LIMIT)
    if kind in (*_SUMS, "Multiply"):
        _require_small_constants(node)
        return _OVERFLOW, _sum_overflows(node) if kind in _SUMS else _product_overflows(*map(_signed, operands))
    return None


def _guard_gather_nd(node: Any) -> Any:
    """OpenVINO 2025.1 neither checks its indices nor counts negative ones from the end, so that is added too."""
    data, indices = node.input_value(0), _signed(node.input_value(1))
    first = _integers(node.get_attributes()["batch_dims"])
    depth = ops.gather(ops.shape_of(indices), _integers(-1), _integers(0))
    sizes = ops.gather(ops.shape_of(data), ops.range(first, ops.add(first, depth), _integers(1), "i64"), _integers(0))
    from_start = ops.select(ops.less(indices, _integers(0)), ops.add(indices, sizes), indices)
    node.input(1).replace_source_output(from_start.output(0))
    return _outside_of(indices, sizes)


def _sum_overflows(node: Any) -> Any:
    """The sum of the halves does not wrap around before the sum itself has."""
    kind, (a, b) = node.get_type_name(), node.input_values()
    half = ops.divide(_signed(a), _integers(2))
    if kind == "CumSum":
        halves = ops.cum_sum(half, b, **node.get_attributes())
    else:
        halves = (ops.add if kind == "Add" else ops.subtract)(half, ops.divide(_signed(b), _integers(2)))
    return _reaches(halves, _INT32_LIMIT // 2)


def _product_overflows(a: Any, b: Any) -> Any:
    most = ops.divide(_integers(_INT32_LIMIT), ops.maximum(ops.abs(b), _integers(1)))
    return ops.logical_or(ops.greater(a, most), ops.less(a, ops.negative(most)))


def _require_small_constants(node: Any) -> None:
    """OpenVINO would clamp a larger one, for the guard too."""
    for constant in (value.get_node() for value in node.input_values()):
        if constant.get_type_name() == "Constant" and (np.abs(constant.data.astype(np.float64)) >= 2**31).any():
            message = f"{_OVERFLOW}: a constant of {node.get_type_name()} {node.friendly_name!r}"
            raise UnsupportedModelError(message, hint="Use the cpu back end.")


def _outside_of(indices: Any, sizes: Any) -> Any:
    indices = _signed(indices)
    return ops.logical_or(ops.greater_equal(indices, sizes), ops.less(indices, ops.negative(sizes)))


def _reaches(value: Any, limit: int) -> Any:
    return _outside_of(value, _integers(limit))


def _signed(value: Any) -> Any:
    return ops.convert(value, "i64")


def _integers(value: Any) -> Any:
    return ops.constant(np.array(value, np.int64))
