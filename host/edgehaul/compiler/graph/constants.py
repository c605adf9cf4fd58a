"""Which values are constant, and which of them a nested graph can see."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import defined_names
from edgehaul_core.tensors import Array

Constants = ChainMap[str, TensorProto | None]
"""One map for each graph, the innermost first. None marks a value that is not constant, and hides an outer one."""

_CONSTANT_TYPES = {"value_int": np.int64, "value_float": np.float32, "value_string": object}


def visible_constants(graph: GraphProto, own: Mapping[str, TensorProto | None], outer: Constants | None) -> Constants:
    """Return `own` plus the outer constants that `graph` does not shadow. Later changes to `outer` are visible."""
    return (Constants() if outer is None else outer).new_child({**dict.fromkeys(defined_names(graph)), **own})


def fixed_weights(graph: GraphProto) -> dict[str, TensorProto]:
    """The initializers that are not inputs too, and so cannot be replaced by a caller."""
    inputs = {value.name for value in graph.input}
    return {tensor.name: tensor for tensor in graph.initializer if tensor.name not in inputs}


def constant_tensor(node: NodeProto) -> TensorProto | None:
    """The value of a Constant node in whichever attribute holds it; None if it is sparse or set by a caller."""
    if len(node.attribute) != 1 or (attribute := node.attribute[0]).ref_attr_name:
        return None
    if attribute.name == "value":
        return attribute.t
    dtype = _CONSTANT_TYPES.get(attribute.name.removesuffix("s"))
    return numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), dtype)) if dtype else None


def values_of(onnx_model: OnnxModel, tensor: TensorProto) -> Array:
    return numpy_helper.to_array(onnx_model.loaded(tensor))
