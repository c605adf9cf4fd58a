"""Removing weights from the inputs. While a caller may replace them, no runtime can fold or fuse them."""

from __future__ import annotations

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import UNCHANGED, PassResult, changed
from edgehaul.compiler.graph.traversal import allow_free_weights, remove_where, weight_names


def run(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    model = onnx_model.model
    weights = weight_names(model.graph)
    removed = remove_where(model.graph.input, lambda value: value.name in weights)
    if not removed:
        return UNCHANGED
    allow_free_weights(model)
    return changed(f"removed {removed} weight(s) from the inputs")
