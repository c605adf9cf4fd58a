"""Measures the ranges of a model's values, including those in subgraphs, one sample at a time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from edgehaul.check.host_runtime import repeatable_options
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import is_standard, subgraphs
from edgehaul.compiler.quantization.editor import Place, Subgraph, all_subgraphs, rewritten
from edgehaul_core.runtimes.ort_session import OrtSession
from edgehaul_core.tensors import Array, Tensors

Value = tuple[int, str]
"""The number of the subgraph that reads a value, and the value's name."""

_BINS = 4096
_SCAN_WITHOUT_BATCH_OPSET = 9


@dataclass(frozen=True)
class Range:
    """`size` is the value's largest element count. The bounds are infinite if it held NaN."""

    low: float
    high: float
    size: float

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


def measure_ranges(
    onnx_model: OnnxModel, values: Iterable[Value], samples: Iterable[Tensors], path: Path
) -> dict[Value, Range]:
    """Return the range of each float32 value that some sample reaches. `path` is for a temporary model."""
    ranges: dict[Value, Range] = {}
    for value, summaries in _observe(onnx_model, values, _summary, samples, path):
        rows = summaries.reshape(-1, 3)
        rows = rows[rows[:, 2] > 0]
        if rows.size:
            low, high = (-math.inf, math.inf) if np.isnan(rows).any() else (rows[:, 0].min(), rows[:, 1].max())
            old = ranges.get(value, Range(math.inf, -math.inf, 0))
            size = max(old.size, float(rows[:, 2].sum()))
            ranges[value] = Range(min(old.low, float(low)), max(old.high, float(high)), size)
    return ranges


def narrow_ranges(
    onnx_model: OnnxModel, ranges: Mapping[Value, Range], percentile: float, samples: Iterable[Tensors], path: Path
) -> dict[Value, Range]:
    """Clip `ranges` to the percentile at each end. Values in loops are skipped: memory would grow per iteration."""
    found = all_subgraphs(onnx_model)
    looped: set[int] = set()
    for subgraph in found:
        if subgraph.owner is not None:
            outer, index = subgraph.owner
            if outer in looped or found[outer].graph.node[index].op_type != "If":
                looped.add(subgraph.number)
    counts = {
        value: np.zeros(_BINS, np.int64)
        for value, span in ranges.items()
        if value[0] not in looped and math.isfinite(span.magnitude) and span.high - span.low > 1e-3 * span.magnitude
    }
    for value, elements in _observe(onnx_model, counts, _flattened, samples, path):
        counts[value] += np.histogram(elements, _BINS, (ranges[value].low, ranges[value].high))[0]
    narrowed = dict(ranges)
    for value, histogram in counts.items():
        span, rare = ranges[value], histogram.sum() * (1 - percentile / 100)
        below, above = (int(np.searchsorted(side.cumsum(), rare, "right")) for side in (histogram, histogram[::-1]))
        width = (span.high - span.low) / _BINS
        if histogram.any():
            narrowed[value] = replace(span, low=span.low + below * width, high=span.high - above * width)
    return narrowed


def _flattened(editor: Subgraph, name: str) -> str:
    shape = editor.once(("flat",), lambda: editor.add_weight(np.array([-1], np.int64), "flat_shape"))
    return editor.add_node("Reshape", [name, shape], f"{name}_flat")


def _summary(editor: Subgraph, name: str) -> str:
    """Add nodes for the value's minimum, maximum and size. Reducing in the model lets the runtime free the value."""
    flat = _flattened(editor, name)
    shape = editor.add_node("Shape", [flat], f"{name}_size")
    size = editor.add_node("Cast", [shape], f"{name}_count", to=TensorProto.FLOAT)
    low = editor.add_node("ReduceMin", [flat], f"{name}_min")
    high = editor.add_node("ReduceMax", [flat], f"{name}_max")
    return editor.add_node("Concat", [low, high, size], f"{name}_summary", axis=0)


def _observe(
    onnx_model: OnnxModel,
    values: Iterable[Value],
    view: Callable[[Subgraph, str], str],
    samples: Iterable[Tensors],
    path: Path,
) -> Iterator[tuple[Value, Array]]:
    """Yield the vector that `view` makes of each value on each sample. A loop's iterations are concatenated."""
    wanted: dict[int, list[str]] = defaultdict(list)
    for number, name in sorted(set(values)):
        wanted[number].append(name)
    exported: dict[Place | None, list[tuple[GraphProto, dict[Value, str]]]] = defaultdict(list)

    def rewrite(editor: Subgraph) -> None:
        editor.nodes += editor.graph.node
        views = {(editor.number, name): view(editor, name) for name in wanted[editor.number]}
        for place, node in editor.placed_nodes():
            for graph, inner in exported[place]:
                views |= _lift(editor, node, graph, inner)
        if editor.owner is None:
            editor.graph.output.extend(map(_vector, views.values()))
        elif views:
            # Until the owner lifts them, nothing reads the views; dead code is removed only at the end.
            exported[editor.owner].append((editor.graph, views))
            return
        outputs.update(views)

    outputs: dict[Value, str] = {}
    probe = rewritten(onnx_model, rewrite)
    if not outputs:
        return
    files = probe.write_draft(path)
    session = OrtSession(path, repeatable_options(optimize=False))
    for sample in samples:
        results = session.run(sample)
        yield from ((value, results.pop(name)) for value, name in outputs.items())
    for file in files:
        file.unlink()


def _lift(editor: Subgraph, owner: NodeProto, graph: GraphProto, views: Mapping[Value, str]) -> dict[Value, str]:
    """Expose a subgraph's vectors as outputs of the node that holds the subgraph."""
    old_scan = owner.op_type == "Scan" and editor.opset < _SCAN_WITHOUT_BATCH_OPSET
    if owner.op_type not in ("If", "Loop", "Scan") or not is_standard(owner) or old_scan:
        return {}
    lifted = {}
    for value, name in views.items():
        owner.output.append(editor.fresh(f"{name}_lifted"))
        for branch in subgraphs(owner):
            branch.output.append(_vector(name if branch is graph else _nothing(editor, branch)))
        for entry in owner.attribute:
            if entry.name in ("scan_output_axes", "scan_output_directions"):
                entry.ints.append(0)
        lifted[value] = _flattened(editor, owner.output[-1])
    return lifted


def _nothing(editor: Subgraph, branch: GraphProto) -> str:
    name = editor.fresh("not_reached")
    branch.node.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.zeros(0, np.float32))))
    return name


def _vector(name: str) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [None])
