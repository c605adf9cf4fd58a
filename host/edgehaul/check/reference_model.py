"""Runs the source model on the host, with the deployed model's input and output names and layouts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path

import numpy as np

from edgehaul.check.bounds.lists import Listing
from edgehaul.check.bounds.noise import FLOAT16_STEP, FLOAT32_STEP, INT8_STEP, Noise, noise_between, nudged
from edgehaul.check.framework import FrameworkModel
from edgehaul.check.host_runtime import has_litert, load_on_host
from edgehaul.check.interface import UNCHANGED, Interface, Run
from edgehaul.check.traits import Traits, read_traits
from edgehaul_core.ascend.pairing import Pairing
from edgehaul_core.errors import EdgehaulError, InvalidInputError, UnsupportedModelError
from edgehaul_core.formats import ModelHeader, OmHeader, OnnxHeader, TfliteHeader
from edgehaul_core.formats.om.descriptors import Gears
from edgehaul_core.padding import cleared
from edgehaul_core.tensors import BFLOAT16, Dimension, Tensors, TensorSpec

_GAIN = 2.0
"""Rounding errors are amplified, so that any decision that they could flip does flip."""
_BFLOAT16_GAIN = 8.0
_SHIFTS = (1.0, 1.37, 1.73, 1.19, 1.57, 1.91)
_MIN_RUNS = 18
"""Runs of the rounding model over all samples, limited by `_SHIFTS`. An output with few values needs several."""


@dataclass(frozen=True)
class Measurement:
    """The noise of each sample and, if known, the largest intermediate value that it caused."""

    noise: Sequence[dict[str, Noise]]
    peaks: Sequence[float] = ()


@dataclass(frozen=True)
class ReferenceModel:
    """`deployed` is the header of the model that is pushed, and `pairing` maps its tensors to this file's.

    If the file was exported from a `framework`, that computes the outputs, and the file gives only the graph.
    """

    path: Path
    header: ModelHeader
    deployed: ModelHeader
    pairing: Pairing | None = None
    interface: Interface = UNCHANGED
    exact_integers: bool = False
    framework: FrameworkModel | None = None

    @cached_property
    def traits(self) -> Traits:
        traits = read_traits(self.path, self.header)
        if self.pairing is None:
            return traits
        sides = (self.pairing.inputs, self.pairing.outputs)
        return traits.renamed(*({theirs.name: ours.name for ours, theirs in side} for side in sides))

    @property
    def input_specs(self) -> list[TensorSpec]:
        """The deployed model's inputs, with the sizes that only the source, the compiler or a gear fixes."""
        specs = list(self.deployed.inputs)
        if self.pairing:
            pictures = {each.picture.name: each.picture for each in self.pairing.aipp}
            specs = [pictures.get(own.name) or _narrowest(own, source) for own, source in self.pairing.inputs]
        gears = self.deployed.gears if isinstance(self.deployed, OmHeader) else None
        if gears and gears.values and (gears.kind == "batch" or not self.pairing):
            specs = _in_first_gear(specs, gears)
        return self.interface.specs(self.interface.fixed(specs))

    def load(self) -> Run:
        """Raises what the runtime raises on loading."""
        if self.framework:
            return self._adapted(partial(self.framework.run, self.header))
        # With optimization off, a quantized model is computed in floats and rounds unlike any device.
        optimize = self.header.is_quantized()
        return self._adapted(load_on_host(self.path, optimize=optimize, exact_integers=self.exact_integers).run)

    def answers(self, run: Run, samples: Sequence[Tensors]) -> list[Tensors]:
        """Run the samples as a device does: in order, starting from the model's initial state."""
        return list(map(self.load() if self.header.keeps_state() else run, samples))

    def without_padding(self, answers: Sequence[Tensors]) -> Sequence[Tensors]:
        """Clear the entries past a detector's count, which hold garbage in outputs saved from LiteRT itself."""
        if not (isinstance(self.header, TfliteHeader) and self.header.custom_operators and has_litert()):
            return answers
        from edgehaul_core.runtimes.litert_session import LiteRtSession

        padded = LiteRtSession(self.path, self.header).padded
        return [cleared(tensors, padded) for tensors in answers]

    def own_noise(
        self, run: Run, samples: Sequence[Tensors], exact: Sequence[Tensors], lists: Sequence[Listing]
    ) -> Measurement:
        """Measure the noise at this file's own precision, by changing the last bits of the inputs."""
        if not self.header.is_quantized():
            return self._nudged(run, samples, exact, lists, FLOAT32_STEP)
        # Kernels round a quantized model differently, so also compare the optimized and the unoptimized ones.
        return self._nudged(run, samples, exact, lists, INT8_STEP, self._other_kernels(samples))

    def half_noise(
        self, floats: str, samples: Sequence[Tensors], exact: Sequence[Tensors], lists: Sequence[Listing]
    ) -> Measurement:
        """Measure the noise at float16 or bfloat16. If the graph cannot be rewritten, only the inputs are rounded."""
        gain = _BFLOAT16_GAIN if floats == BFLOAT16 else _GAIN
        try:
            return self._rounded(samples, exact, lists, gain)
        except EdgehaulError:
            return self._nudged(self.load(), samples, exact, lists, 2 * gain * FLOAT16_STEP)

    def _adapted(self, run: Run) -> Run:
        pairing = self.pairing
        paired = run if pairing is None else lambda sample: pairing.from_source(run(pairing.to_source(sample)))
        return self.interface.around(paired, self.deployed.inputs, self.deployed.outputs)

    def _other_kernels(self, samples: Sequence[Tensors]) -> list[Tensors] | None:
        try:
            return list(map(self._adapted(load_on_host(self.path, optimize=False).run), samples))
        except EdgehaulError:
            return None

    def _nudged(
        self,
        run: Run,
        samples: Sequence[Tensors],
        exact: Sequence[Tensors],
        lists: Sequence[Listing],
        step: float,
        others: list[Tensors] | None = None,
    ) -> Measurement:
        runs = [] if others is None else [others]
        decides = any(listing.axes for listing in lists) or any(a.dtype.kind != "f" for a in exact[0].values())
        for sign in (1, -1) if decides or step != FLOAT32_STEP else (1,):
            changed = [nudged(sample, sign * step, seed) for seed, sample in enumerate(samples)]
            try:
                runs += [self.answers(run, list(filter(None, changed)))] if all(changed) else []
            except InvalidInputError:
                break
        return Measurement([noise_between(exact[n], (each[n] for each in runs), lists[n]) for n in range(len(exact))])

    def _rounded(
        self, samples: Sequence[Tensors], exact: Sequence[Tensors], lists: Sequence[Listing], gain: float
    ) -> Measurement:
        if not isinstance(self.header, OnnxHeader):
            raise UnsupportedModelError(f"{self.path.name} has no graph to rewrite")
        from edgehaul.check.bounds.rounding import RoundingModel

        model = RoundingModel(self.path)
        shifts = _SHIFTS[: max(2, -(-_MIN_RUNS // len(samples)))]

        def runs(sample: Tensors, listing: Listing) -> Iterator[Tensors]:
            settings = [(shift, gain * (-1) ** number) for number, shift in enumerate(shifts)]
            if listing.axes:
                settings.append((1.0, -gain))  # So that an entry at a threshold is pushed both ways.
            for shift, signed_gain in settings:
                yield self._adapted(partial(model.run, shift=shift, gain=signed_gain))(sample)

        noise = list(map(noise_between, exact, map(runs, samples, lists), lists))
        turned = (self.interface.inward(sample, self.interface.fixed(self.deployed.inputs)) for sample in samples)
        return Measurement(
            noise, [model.peak(self.pairing.to_source(each) if self.pairing else each) for each in turned]
        )


def blank_like(sample: Tensors) -> Tensors | None:
    """Return the sample with its pictures and signals zeroed, or None if it has none. Sizes and ids are kept."""
    signals = {name for name, a in sample.items() if a.dtype.kind == "f" or a.dtype.name in ("int8", "uint8")}
    signals = {name for name in signals if sample[name].size > 1 or len(sample) == 1}
    return {name: np.zeros_like(a) if name in signals else a for name, a in sample.items()} if signals else None


def _narrowest(own: TensorSpec, source: TensorSpec) -> TensorSpec:
    shape = own.shape if own.shape is not None else source.shape
    if shape and source.shape and len(shape) == len(source.shape):
        shape = tuple(
            theirs if isinstance(theirs, int) and not isinstance(ours, int) else ours
            for ours, theirs in zip(shape, source.shape, strict=True)
        )
    return _with_shape(own, shape)


def _in_first_gear(specs: list[TensorSpec], gears: Gears) -> list[TensorSpec]:
    """A gear of dimensions runs through all inputs. Each input repeats one of any other kind."""
    place = {name: index for index, name in enumerate(gears.input_order)}
    sizes, filled = iter(gears.values[0]), {}
    for spec in sorted(specs, key=lambda spec: place.get(spec.name, len(place))):
        sizes = sizes if gears.kind == "dims" else cycle(gears.values[0])
        shape = spec.shape and tuple(next(sizes, None) if own is None else own for own in spec.shape)
        filled[spec.name] = _with_shape(spec, shape)
    return [filled[spec.name] for spec in specs]


def _with_shape(spec: TensorSpec, shape: tuple[Dimension, ...] | None) -> TensorSpec:
    """A free shape's size is that of the largest gear. Kept, it would make a smaller shape pass for a packed buffer."""
    return spec if shape == spec.shape else replace(spec, shape=shape, size_bytes=None)
