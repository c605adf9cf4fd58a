"""Keeps a model's inputs and outputs as its callers know them, through Rockchip's toolkit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from edgehaul.check.interface import Interface
from edgehaul_core.errors import CompileError, UnsupportedModelError, UsageError
from edgehaul_core.formats import ModelHeader
from edgehaul_core.formats.rknn_model import MAX_NOTES_BYTES, BuildNotes
from edgehaul_core.manifest import InputRange
from edgehaul_core.tensors import NUMERIC_DTYPES, TensorSpec, format_shape

Shapes = Mapping[str, Sequence[int]]


def fixed_shapes(inputs: Sequence[TensorSpec], given: Shapes) -> tuple[Shapes, tuple[str, ...]]:
    """`given`, with a batch of 1 for each input whose only free axis is its first, and a warning about those."""
    Interface(given).require_fit(inputs)
    batched = {}
    for spec in inputs:
        sizes = [size if isinstance(size, int) else None for size in spec.shape or ()]
        if spec.name in given or (spec.shape is not None and None not in sizes):
            continue
        if spec.shape is None or None in sizes[1:]:
            template = ",".join("N" if size is None else str(size) for size in sizes) or "N,N,..."
            raise UsageError(
                f"an .rknn needs the sizes of input {spec.name!r}, and the model has {format_shape(spec.shape)}",
                hint=f"Give --input-shape {spec.name}={template}.",
            )
        batched[spec.name] = tuple(1 if size is None else size for size in sizes)
    warning = f"the free batch of {', '.join(batched)} was fixed to 1; --input-shape chooses another"
    return {**given, **batched}, (warning,) if batched else ()


def build_notes(source: ModelHeader, *, int8: bool, min_cosine: float | None, assumed: InputRange | None) -> str:
    """The custom string of the model that is built from `source`."""
    specs = (*source.inputs, *source.outputs)
    if odd := [str(spec) for spec in specs if spec.dtype not in NUMERIC_DTYPES]:
        raise UnsupportedModelError(
            f"an .rknn takes and gives only numbers, and the model has {'; '.join(odd)}", hint="Use --backend cpu."
        )
    float_types = {spec.name: spec.dtype for spec in specs if spec.dtype in ("float16", "float64")}
    text = BuildNotes(int8, min_cosine, float_types, assumed.input if assumed else "").to_text()
    if len(text) > MAX_NOTES_BYTES:
        raise UnsupportedModelError(
            f"an .rknn has no room to record the types of {len(float_types)} float16 or float64 tensors",
            hint="Export the model with float32 inputs and outputs. The NPU computes in float16 all the same.",
        )
    return text


def require_interface_kept(source: ModelHeader, built: ModelHeader) -> None:
    for before, after in ((source.inputs, built.inputs), (source.outputs, built.outputs)):
        if len(before) != len(after) or not all(map(_is_kept, before, after)):
            raise CompileError(
                f"rknn-toolkit2 changed the model's tensors from {'; '.join(map(str, before))} "
                f"to {'; '.join(map(str, after))}",
                hint="Remove inputs that the model does not use, and outputs that are constant.",
            )


def _is_kept(before: TensorSpec, after: TensorSpec) -> bool:
    if (before.name, before.dtype) != (after.name, after.dtype) or after.shape is None:
        return False
    if before.shape is None:
        return True
    return len(before.shape) == len(after.shape) and all(
        old == new or not isinstance(old, int) for old, new in zip(before.shape, after.shape, strict=True)
    )
