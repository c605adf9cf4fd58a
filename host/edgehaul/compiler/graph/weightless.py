"""A copy of a model without its weights, which is cheap to copy, discard and pass to onnx's shape inference."""

from __future__ import annotations

from onnx import ModelProto, TensorProto, checker, shape_inference

from edgehaul.compiler.graph.model import OnnxModel, size_bytes
from edgehaul.compiler.graph.traversal import all_graphs, all_tensors, copy_of, refill, remove_where
from edgehaul_core.errors import CorruptModelError

_MAX_COPIED_BYTES = 4096
"""Larger tensors stay in the original model."""

_STUB_KEY = "edgehaul.original"


def stub_of(tensor: TensorProto) -> TensorProto:
    """Return a stub without data. It is marked external, so that inference does not treat it as an empty tensor."""
    return TensorProto(
        name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, data_location=TensorProto.EXTERNAL
    )


class WeightlessModel:
    """`model` is a copy of the original with a stub for each large tensor. Only `commit` changes the original."""

    def __init__(self, onnx_model: OnnxModel) -> None:
        self._onnx_model = onnx_model
        source = onnx_model.model
        self.model = ModelProto(ir_version=source.ir_version, opset_import=source.opset_import)
        refill(self.model.functions, source.functions)
        graph = self.model.graph
        graph.name = source.graph.name
        for field in ("node", "input", "output", "value_info", "sparse_initializer"):
            refill(getattr(graph, field), getattr(source.graph, field))
        graph.initializer.extend(TensorProto() for _ in source.graph.initializer)
        self._originals = list(all_tensors(source))
        for index, (original, tensor) in enumerate(zip(self._originals, all_tensors(self.model), strict=True)):
            if size_bytes(original) <= _MAX_COPIED_BYTES:
                tensor.CopyFrom(onnx_model.loaded(original))
            else:
                tensor.CopyFrom(stub_of(original))
                tensor.external_data.add(key=_STUB_KEY, value=str(index))
        self.model = copy_of(self.model)  # A message frees the memory of cleared fields only when it is freed.

    def loaded(self, tensor: TensorProto) -> TensorProto:
        original = self._original(tensor)
        return tensor if original is None else self._onnx_model.loaded(original)

    def commit(self, model: ModelProto) -> None:
        """Apply `model`, a rewritten copy of `self.model`, to the original. The original's weights stay in place."""
        target = self._onnx_model.model
        wanted = {tensor.name: tensor for tensor in model.graph.initializer}
        remove_where(target.graph.initializer, lambda tensor: wanted.pop(tensor.name, None) is None)
        refill(model.graph.initializer, list(wanted.values()))
        for tensor in all_tensors(model):
            if (original := self._original(tensor)) is not None:
                name = tensor.name
                tensor.CopyFrom(original)
                tensor.name = name
        for tensor in model.graph.initializer:
            target.graph.initializer.add().CopyFrom(tensor)
        for field in ("node", "input", "value_info"):
            refill(getattr(target.graph, field), getattr(model.graph, field))
        refill(target.functions, model.functions)
        refill(target.opset_import, model.opset_import)
        target.ir_version = model.ir_version

    def _original(self, tensor: TensorProto) -> TensorProto | None:
        stub = tensor.external_data and tensor.external_data[0].key == _STUB_KEY
        return self._originals[int(tensor.external_data[0].value)] if stub else None


def with_shapes(model: ModelProto, *, data_prop: bool = False) -> ModelProto:
    """A copy with the types and shapes that can be inferred. This serializes the model, so leave its weights out."""
    try:
        return shape_inference.infer_shapes(model, data_prop=data_prop)
    except (shape_inference.InferenceError, checker.ValidationError) as error:
        raise CorruptModelError(f"the model's graph is not valid: {error}", hint="Export the model again.") from error


def infer_shapes(onnx_model: OnnxModel) -> None:
    """Record the type and shape of every value for which they can be inferred, in subgraphs too."""
    inferred = with_shapes(WeightlessModel(onnx_model).model)
    for graph, typed in zip(all_graphs(onnx_model.model), all_graphs(inferred), strict=True):
        refill(graph.value_info, typed.value_info)
        refill(graph.output, typed.output)
