"""Converting the standard domain of a whole model, or finding out how far it can go."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

from onnx import ModelProto, defs, helper

from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import UNCHANGED, PassResult, changed, counted
from edgehaul.compiler.graph.traversal import (
    FREE_WEIGHTS_IR_VERSION,
    all_imports,
    all_nodes,
    copy_of,
    remove_where,
    standard_version,
    weight_names,
)
from edgehaul.compiler.graph.weightless import WeightlessModel, with_shapes
from edgehaul.compiler.opsets.conversion import BlockedError, OpsetConversion
from edgehaul.compiler.opsets.functions import inline_local_functions
from edgehaul.compiler.options import OLDEST_OPSET
from edgehaul_core.errors import UnsupportedModelError, UsageError

_OLDEST_SOURCE_OPSET = 6


def ir_version_of(opset: int) -> int:
    """The IR version of the first onnx release that had the opset."""
    return helper.find_min_ir_version_for([helper.make_opsetid("", opset)])


def model_opset(model: ModelProto) -> int | None:
    """Return the standard opset, or None if neither the model nor any of its functions imports it."""
    return standard_version(all_imports(model))


def convert_opset(onnx_model: OnnxModel, opset: int) -> PassResult:
    """Convert the standard domain up or down to `opset`.

    Raises UnsupportedModelError, and leaves the model unchanged, if a node has no equivalent.
    The IR version is raised if the opset needs it, and never lowered.
    """
    newest, current = defs.onnx_opset_version(), model_opset(onnx_model.model)
    if not OLDEST_OPSET <= opset <= newest:
        raise UsageError(
            f"there is no conversion to opset {opset}: the installed onnx allows {OLDEST_OPSET} to {newest}",
            hint="Choose an opset in that range, or upgrade onnx for a newer one.",
        )
    if current is None or current == opset:
        return UNCHANGED
    if not _OLDEST_SOURCE_OPSET <= current <= newest:
        raise UnsupportedModelError(
            f"the model has opset {current}, and only opsets {_OLDEST_SOURCE_OPSET} to {newest} can be converted",
            hint="Export the model at an opset in that range, or upgrade onnx for a newer one.",
        )

    weightless = WeightlessModel(onnx_model)
    # A function's types, constants and attributes are known only at its calls, so convert the inlined model first.
    flat = _inlined(weightless.model)
    typed = with_shapes(flat)
    try:
        conversion = OpsetConversion(weightless, flat, typed, opset)
    except BlockedError as error:
        raise _refusal(weightless, flat, typed, current, opset, error) from error
    if weightless.model.functions:
        with suppress(BlockedError):
            kept = OpsetConversion(weightless, weightless.model, with_shapes(weightless.model), opset)
            # A body that was converted without its types may lack a rewrite that one of its calls needs.
            if _operators(_inlined(kept.model)) == _operators(conversion.model):
                conversion = kept

    done = [f"opset {current} to {opset}"]
    if conversion.rewritten:
        done.append(counted("rewrote", conversion.rewritten).detail)
    if weightless.model.functions and not conversion.model.functions:
        done.append("inlined the local functions")
    conversion.model.ir_version = max(conversion.model.ir_version, ir_version_of(opset))
    if onnx_model.model.ir_version < FREE_WEIGHTS_IR_VERSION <= conversion.model.ir_version:
        # From this version on, a weight that is listed as an input is no constant.
        weights = weight_names(conversion.model.graph)
        remove_where(conversion.model.graph.input, lambda value: value.name in weights)
    weightless.commit(conversion.model)
    return changed("; ".join(done))


def _inlined(model: ModelProto) -> ModelProto:
    if model.functions:
        model = copy_of(model)
        inline_local_functions(model)
    return model


def _operators(model: ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in all_nodes(model) if node.op_type != "Constant")


def _refusal(
    weightless: WeightlessModel, flat: ModelProto, typed: ModelProto, current: int, opset: int, cause: BlockedError
) -> UnsupportedModelError:
    """Build the error: bisect for the furthest reachable opset, and name the node that blocks the next one."""
    reached, blocked = current, opset
    while abs(reached - blocked) > 1:
        middle = (reached + blocked) // 2
        try:
            OpsetConversion(weightless, flat, typed, middle)
            reached = middle
        except BlockedError as error:
            blocked, cause = middle, error
    return UnsupportedModelError(
        f"the model cannot be converted to opset {opset}: {cause}. "
        f"The {'lowest' if opset < current else 'highest'} opset that it can reach is {reached}",
        hint=f"Use opset {reached}, with a runtime that takes it, or export the model without that node.",
    )
