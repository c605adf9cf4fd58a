"""Picks the outputs that a request names, and turns scores into Triton's top classes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from edgehaul_core.bfloat16 import pack
from edgehaul_core.errors import InvalidInputError
from edgehaul_core.tensors import BFLOAT16, Array, Tensors, TensorSpec, dtype_name


def require_outputs(wanted: Collection[str], names: Collection[str]) -> None:
    for name in wanted:
        if name not in names:
            raise InvalidInputError(f"there is no output named {name!r}", hint=f"It gives {', '.join(names)}.")


def requested_outputs(outputs: Tensors, wanted: Mapping[str, int], specs: Sequence[TensorSpec]) -> Tensors:
    """`wanted` is as in `InferRequest.outputs`. The outputs that the model declares as bfloat16 are packed."""
    packed = {spec.name: pack(outputs[spec.name]) for spec in specs if spec.dtype == BFLOAT16 and spec.name in outputs}
    declared = {**outputs, **packed} if packed else outputs
    if not wanted:
        return declared
    require_outputs(wanted, outputs)
    return {
        name: _top_classes(name, outputs[name], count, specs) if count else declared[name]
        for name, count in wanted.items()
    }


def _top_classes(name: str, scores: Array, count: int, specs: Sequence[TensorSpec]) -> Array:
    """Return "score:index" strings, best first, with a row for each row of `scores` if the model has a batch axis."""
    if scores.dtype.kind not in "fiu":
        raise InvalidInputError(f"output {name!r} is {dtype_name(scores)}, so it holds no scores to classify")
    one_row = any(spec.name == name and spec.shape and spec.shape[0] == 1 for spec in specs)
    batched = scores.ndim > 1 and not one_row
    rows = scores.reshape(len(scores), int(np.prod(scores.shape[1:]))) if batched else scores.reshape(1, -1)
    order = np.argsort(-rows.astype(np.float64), axis=1, kind="stable")[:, :count]
    form = "{:f}:{}" if scores.dtype.kind == "f" else "{}:{}"
    best = np.take_along_axis(rows, order, 1)
    texts = np.array(list(map(form.format, best.ravel().tolist(), order.ravel().tolist())), object)
    return texts.reshape(order.shape) if batched else texts
