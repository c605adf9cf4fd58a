"""How a compiled model's inputs and outputs differ from its source's: fixed shapes, and channels last."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgehaul.samples import ImageOptions, Samples, stream_samples
from edgehaul_core.errors import InvalidInputError, UsageError
from edgehaul_core.suggestions import suggest
from edgehaul_core.tensors import Array, Tensors, TensorSpec, format_shape, is_optional

Run = Callable[[Tensors], Tensors]
TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@dataclass(frozen=True)
class Interface:
    """`input_shapes` are in the source model's layout. Every method takes the source model's tensor specs."""

    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    nhwc: bool = False

    def require_fit(self, inputs: Sequence[TensorSpec]) -> None:
        specs = {spec.name: spec for spec in inputs}
        for name, shape in self.input_shapes.items():
            if name not in specs:
                raise UsageError(f"--input-shape names {name!r}, which is not an input", hint=suggest(name, specs))
            if not specs[name].fits_shape(np.broadcast_to(False, shape)):
                raise UsageError(
                    f"--input-shape gives {format_shape(shape)} for {specs[name]}",
                    hint="Keep the number of axes, and the sizes that the model fixes.",
                )

    def fixed(self, inputs: Sequence[TensorSpec]) -> list[TensorSpec]:
        """The inputs with their shapes fixed, still in the source's layout."""
        shapes = self.input_shapes
        return [replace(spec, shape=tuple(shapes[spec.name])) if spec.name in shapes else spec for spec in inputs]

    def specs(self, specs: Sequence[TensorSpec]) -> list[TensorSpec]:
        turned = self._turned(specs)
        return [
            replace(spec, shape=tuple(spec.shape[axis] for axis in TO_NHWC))
            if spec.shape and spec.name in turned
            else spec
            for spec in specs
        ]

    def outward(self, tensors: Tensors, specs: Sequence[TensorSpec]) -> dict[str, Array]:
        """Convert tensors from the source model's layout to the compiled model's."""
        return _transposed(tensors, self._turned(specs), TO_NHWC)

    def inward(self, tensors: Tensors, specs: Sequence[TensorSpec]) -> dict[str, Array]:
        return _transposed(tensors, self._turned(specs), TO_NCHW)

    def around(self, run: Run, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> Run:
        """Wrap the source model's `run` to take and return tensors in the compiled model's layout."""
        fixed = self.fixed(inputs)
        return lambda sample: self.outward(run(self.inward(sample, fixed)), outputs)

    def stream(self, samples: Samples, inputs: Sequence[TensorSpec], images: ImageOptions) -> Iterator[Tensors]:
        """Samples for the compiled model. Those that fit only the source's layout are transposed."""
        fixed = self.fixed(inputs)
        if self.nhwc:
            try:
                next(stream_samples(samples, self.specs(fixed), images))
            except InvalidInputError:
                return (self.outward(sample, fixed) for sample in stream_samples(samples, fixed, images))
        return stream_samples(samples, self.specs(fixed), images)

    def _turned(self, specs: Sequence[TensorSpec]) -> set[str]:
        plain = (spec for spec in specs if not is_optional(spec))
        return {spec.name for spec in plain if self.nhwc and len(spec.shape or ()) == len(TO_NHWC)}


UNCHANGED = Interface()


def _transposed(tensors: Tensors, names: set[str], axes: tuple[int, ...]) -> dict[str, Array]:
    return {
        name: np.ascontiguousarray(array.transpose(axes)) if name in names and array.ndim == len(axes) else array
        for name, array in tensors.items()
    }
