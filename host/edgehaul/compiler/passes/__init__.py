"""The passes, in order.

A pass takes an `OnnxModel` and a `CompileConfig`, rewrites the model in place and returns a `PassResult`. Each pass
leaves a valid model and does not rely on any other pass. A value that survives keeps its name, and a node that
replaces several nodes takes over the outputs of the last one, so that names can be traced back to the source model.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import UNCHANGED, PassResult
from edgehaul.compiler.passes import (
    clips,
    constant_folding,
    dead_code,
    input_shapes,
    nhwc_layout,
    no_ops,
    reshapes,
    shape_folding,
    topological_sort,
    unused_opsets,
    weight_inputs,
)
from edgehaul.compiler.passes.fusion import conv_activation, convolution, layer_norm, matmul


@dataclass(frozen=True)
class Pass:
    """A `required` pass acts only where the user or the device demands it, so a fault in it fails the compilation."""

    name: str
    run: Callable[[OnnxModel, CompileConfig], PassResult]
    required: bool = False


def _fusing(name: str, run: Callable[[OnnxModel, CompileConfig], PassResult]) -> Pass:
    """A pass that is skipped with `--train-model`."""
    return Pass(name, lambda onnx_model, config: UNCHANGED if config.options.train_model else run(onnx_model, config))


FIRST: list[Pass] = [
    Pass("sort-nodes", topological_sort.run),
    Pass("remove-weight-inputs", weight_inputs.run),
    Pass("fix-input-shapes", input_shapes.run, required=True),
]
"""Run once, at the start."""
REPEATED: list[Pass] = [
    Pass("fold-constants", constant_folding.run),
    Pass("fold-shapes", shape_folding.run),
    Pass("remove-identities", no_ops.remove_identities),
    Pass("remove-casts", no_ops.remove_casts),
    Pass("merge-transposes", reshapes.merge_transposes),
    Pass("merge-shuffles", reshapes.merge_shuffles),
    Pass("merge-reshapes", reshapes.merge_reshapes),
    _fusing("clip-to-relu", clips.run),
    _fusing("fold-conv-pad", convolution.fold_pad),
    _fusing("fold-conv-batch-norm", convolution.fold_batch_norm),
    _fusing("fold-conv-scale", convolution.fold_scale),
    _fusing("fold-conv-bias", convolution.fold_bias),
    _fusing("fuse-layer-norm", layer_norm.run),
    _fusing("batch-matmuls", matmul.batch),
    _fusing("fuse-gemm", matmul.fuse_gemm),
    Pass("remove-dead-code", dead_code.run),
]
"""Run until none changes anything, both before and after the opset is converted."""
LAST: list[Pass] = [
    Pass("nhwc-layout", nhwc_layout.run, required=True),
    _fusing("fuse-conv-activation", conv_activation.run),
    Pass("remove-unused-opsets", unused_opsets.run),
]
"""Run once, at the end."""
