"""Dropping imports of operator sets that no node uses. A runtime refuses a version it lacks, used or not."""

from __future__ import annotations

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import UNCHANGED, PassResult, changed
from edgehaul.compiler.graph.traversal import all_nodes, domain_of, remove_where


def run(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    imports = onnx_model.model.opset_import
    # The standard set always stays: other sets' operators and a runtime's own rewrites expand into it.
    used = {"", *(domain_of(node.domain) for node in all_nodes(onnx_model.model))}
    unused = [opset.domain for opset in imports if domain_of(opset.domain) not in used]
    if len(unused) in (0, len(imports)):
        return UNCHANGED
    remove_where(imports, lambda opset: opset.domain in unused)
    return changed(f"removed {', '.join(unused)}")
