"""The shapes that atc builds for. They come from the model, `--input-shape` and the gears."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from edgehaul.check.interface import Interface
from edgehaul.compiler.options import GEAR_FLAGS, CompileOptions
from edgehaul_core.ascend.atc_options import BATCH, DIMS, GEARED, IMAGE_SIZE
from edgehaul_core.errors import UsageError
from edgehaul_core.tensors import TensorSpec, format_shape

Sizes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Shapes:
    """`sizes` has every input, in the source's layout, with GEARED where a gear decides."""

    sizes: Sizes
    gear_kind: str | None
    gears: tuple[tuple[int, ...], ...]
    warnings: tuple[str, ...]

    @property
    def fixed(self) -> Sizes:
        """The inputs that no gear changes."""
        return {name: shape for name, shape in self.sizes.items() if GEARED not in shape}

    def in_gear(self, gear: Sequence[int]) -> Sizes:
        values, filled = iter(gear), {}
        for name, shape in self.sizes.items():
            if self.gear_kind != DIMS:  # A batch or an image size holds for each input alike.
                values = iter(gear)
            filled[name] = tuple(next(values) if size == GEARED else size for size in shape)
        return filled


def plan_shapes(inputs: Sequence[TensorSpec], options: CompileOptions) -> Shapes:
    """A free first axis that nothing settles is the batch, and becomes 1. Any other raises UsageError."""
    Interface(options.input_shapes).require_fit(inputs)
    kind, gears = options.gears
    sizes, batched = {}, []
    for spec in inputs:
        given = options.input_shapes.get(spec.name)
        shape = list((spec.shape or ()) if given is None else given)
        for axis in _geared_axes(spec, kind, given is not None):
            shape[axis] = GEARED
        if shape and not isinstance(shape[0], int):
            shape[0] = 1
            batched.append(spec.name)
        sizes[spec.name] = tuple(size for size in shape if isinstance(size, int))
        if len(sizes[spec.name]) < len(shape) or (spec.shape is None and given is None):
            raise UsageError(
                f"atc needs the sizes of input {spec.name!r}, which the model leaves as {format_shape(spec.shape)}",
                hint=f"Give --input-shape {spec.name}={_template(shape)}, "
                f"or gears with {GEAR_FLAGS[IMAGE_SIZE]} or {GEAR_FLAGS[DIMS]}.",
            )
    count = sum(shape.count(GEARED) for shape in sizes.values())
    if kind and (not count or (kind == DIMS and count != len(gears[0]))):
        needs = {
            BATCH: "an input whose first axis is free",
            IMAGE_SIZE: "a 4-D input whose height and width are free",
            DIMS: f"one value in each gear for each free size, of which there are {count}",
        }
        raise UsageError(
            f"{GEAR_FLAGS[kind]} needs {needs[kind]}", hint=f"The model has {'; '.join(map(str, inputs))}."
        )
    warning = f"the free batch of {', '.join(batched)} was fixed to 1; --input-shape or gears choose another"
    return Shapes(sizes, kind, gears, (warning,) if batched else ())


def _geared_axes(spec: TensorSpec, kind: str | None, has_shape: bool) -> list[int]:
    free = [axis for axis, size in enumerate(spec.shape or ()) if not isinstance(size, int)]
    if kind == BATCH:
        return [axis for axis in free if axis == 0]
    if kind == IMAGE_SIZE and len(spec.shape or ()) == 4 and free[-2:] == [2, 3]:
        return [2, 3]
    return free if kind == DIMS and not has_shape else []


def _template(shape: Sequence[object]) -> str:
    return ",".join("N" if not isinstance(size, int) else str(abs(size)) for size in shape) or "N,N,..."
