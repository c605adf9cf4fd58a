"""Downward adapters for operators that work along axes: softmax, reductions, and axes that count from the end."""

from __future__ import annotations

from edgehaul.compiler.opsets.adapter import AdapterContext, Adapters, require

DOWN = Adapters()

_PLAIN_REDUCTIONS = ("ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd")
_COMPOSED_REDUCTIONS = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


@DOWN.at(13, *_SOFTMAXES)
def _softmax(step: AdapterContext) -> None:
    """Before 13, these work on all axes from `axis` on at once."""
    axis = step.attribute("axis")
    if axis == -1 or all(size == 1 for size in step.dims()[axis:][1:]):
        step.set("axis", axis)
        return
    order = list(range(len(step.dims())))
    order[axis], order[-1] = order[-1], order[axis]
    moved = step.add("Transpose", step.input(0), perm=order)
    step.replace("Transpose", step.add(step.node.op_type, moved, axis=len(order) - 1), perm=order)


@DOWN.at(11, *_SOFTMAXES, *_PLAIN_REDUCTIONS, *_COMPOSED_REDUCTIONS, "ReduceSum", "ArgMax", "ArgMin")
@DOWN.at(11, "Concat", "Split", "Squeeze", "Unsqueeze", "Flatten", "Compress")
def _negative_axes(step: AdapterContext) -> None:
    if (axis := step.attribute("axis", 0)) < 0:
        step.set("axis", step.from_front(axis))
    if axes := step.attribute("axes"):
        extra = len(axes) if step.node.op_type == "Unsqueeze" else 0
        step.set("axes", [step.from_front(axis, extra) for axis in axes])


@DOWN.at(18, *_PLAIN_REDUCTIONS, *_COMPOSED_REDUCTIONS)
@DOWN.at(13, "ReduceSum")
def _reduction(step: AdapterContext) -> None:
    if step.attribute("noop_with_empty_axes") and not (step.input(1) and step.constant(1).size):
        require(step.node.op_type not in _COMPOSED_REDUCTIONS, "older opsets cannot reduce over no axes")
        step.replace("Identity", step.input(0))
    step.drop("noop_with_empty_axes")


@DOWN.at(20, "DFT")
def _dft(step: AdapterContext) -> None:
    step.set("axis", step.from_front(step.constant(2).item() if step.input(2) else -2))
    step.set_input(2, "")
