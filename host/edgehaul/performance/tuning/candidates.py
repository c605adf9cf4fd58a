"""A variant as a device measures it: the files that its back end loads, and the samples under that model's names."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgehaul.check import Reference
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.performance.tuning.variants import TuningVariant
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.bundle import write_check
from edgehaul.release.device_context import ResolvedTarget
from edgehaul.release.model_files import ModelFiles
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.measurement import SampleResult
from edgehaul_core.tensors import match_outputs


@dataclass(frozen=True)
class DeviceModel:
    """`manifest` has no run options yet. `source_names` maps the model's outputs to the source's."""

    manifest: Manifest
    model: dict[File, Path]
    samples: dict[File, Path]
    source_names: dict[str, str]

    def in_source_names(self, result: SampleResult) -> SampleResult:
        names = self.source_names
        return SampleResult(
            tuple(replace(output, name=names.get(output.name, output.name)) for output in result.outputs),
            {names.get(name, name): share for name, share in result.top1.items()},
        )


class DeviceModels:
    """Builds each variant once, whatever its run options. `reference` is what every one is compared with."""

    def __init__(
        self, builder: ReleaseBuilder, backends: Sequence[ResolvedTarget], reference: Reference, on_progress: OnProgress
    ) -> None:
        self._builder, self._reference, self._on_progress = builder, reference, on_progress
        self._backends = {each.target.backend: each for each in backends}

    def __call__(self, variant: TuningVariant) -> DeviceModel:
        """Raises what the back end's converter or its vendor's compiler does."""
        key = (self, variant.backend, variant.files, variant.precision_mode)
        return self._builder.cache.once(key, lambda: self._build(variant))

    def _build(self, variant: TuningVariant) -> DeviceModel:
        builder, resolved, reference = self._builder, self._backends[variant.backend], self._reference
        if resolved.toolchain:
            self._on_progress(Progress(f"compiling {variant.name} with {resolved.toolchain}"))
            built = builder.vendor_model(resolved, variant.precision_mode)
            model, reference = built.model, built.in_own_names(reference)
        else:
            model = builder.converted(ModelFiles.gather(variant.files[-1], "model"), variant.backend)
        interface: Hashable = None if reference is self._reference else (model.header.inputs, model.header.outputs)
        plan, samples = builder.cache.once(
            (self, interface), lambda: write_check(reference, builder.cache.new_folder())
        )
        manifest = Manifest(
            name=builder.name,
            identity=model.main.digest,
            source=builder.source_file(),
            backend=variant.backend,
            model=model.main.path,
            files=(*model.files, *samples),
            check=plan,
            recipe=builder.recipe_for(model),
        )
        names = match_outputs(list(reference.expected[0]), list(self._reference.expected[0])) or {}
        return DeviceModel(manifest, model.files, samples, {own: source for source, own in names.items()})
