"""Makes copies of a model that expose intermediate values as extra outputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import NodeProto, TensorProto, helper

from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.names import NameGenerator
from edgehaul.compiler.graph.traversal import copy_of, remove_where
from edgehaul.compiler.graph.weightless import with_shapes
from edgehaul_core.tensors import NUMERIC_DTYPES

_CARRIED = {
    kind for kind in helper.get_all_tensor_dtypes() if helper.tensor_dtype_to_np_dtype(kind).name in NUMERIC_DTYPES
}


class Exposable:
    """Each copy overwrites the previous one in `folder`. All share one weight file, so a device receives it once."""

    def __init__(self, model: Path, folder: Path) -> None:
        folder.mkdir()
        self._path = folder / "main.onnx"
        OnnxModel.from_file(model).write(self._path, apart=True)
        self._model = onnx.load(self._path, load_external_data=False)

    def element_types(self) -> dict[str, int]:
        """Return the element types of the intermediate tensors whose type is known and can be sent by a device."""
        types = {value.name: value.type.tensor_type.elem_type for value in with_shapes(self._model).graph.value_info}
        return {name: kind for name, kind in types.items() if kind in _CARRIED}

    def exposing(self, types: Mapping[str, int], nodes: Sequence[NodeProto] = ()) -> Path:
        model = copy_of(self._model)
        graph = model.graph
        graph.node.extend(nodes)
        graph.output.extend(helper.make_tensor_value_info(name, kind, None) for name, kind in types.items())
        remove_where(graph.value_info, lambda value: value.name in types)
        self._path.write_bytes(model.SerializeToString())
        return self._path

    def counting(self, values: Collection[str]) -> tuple[Path, dict[str, str]]:
        """Return a copy that outputs each value's element count, and the name of that output for each value."""
        names = NameGenerator(self._model)
        counts = {value: names.fresh(f"{value}_size") for value in values}
        nodes = [helper.make_node("Size", [value], [count]) for value, count in counts.items()]
        return self.exposing(dict.fromkeys(counts.values(), TensorProto.INT64), nodes), counts
