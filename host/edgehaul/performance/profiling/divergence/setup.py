"""Prepares a layer comparison: the source model, the device's model, the samples and the precision."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from edgehaul.check import Reference
from edgehaul.check.host_runtime import read_onnx_header
from edgehaul.check.interface import Interface
from edgehaul.check.make_reference import reference_on
from edgehaul.check.precision import Precision, precision_of
from edgehaul.check.reference_model import ReferenceModel
from edgehaul.compiler.formats.source import opened
from edgehaul.release.options import PushOptions
from edgehaul.release.staged_model import StagedModel
from edgehaul.samples import generated_samples, within_limit
from edgehaul_core.errors import InvalidInputError, UnsupportedModelError
from edgehaul_core.files import sha256_of
from edgehaul_core.formats import OnnxHeader, read_header
from edgehaul_core.tensor_bytes import read_npz
from edgehaul_core.tensors import Tensors
from edgehaul_core.vision.recipe import images_under

_SOURCE_HINT = "--source takes the ONNX file behind the model."


@dataclass(frozen=True)
class ComparisonSetup:
    """`samples` are in the layout of `model`, the host's copy of what the device runs."""

    source: Path
    source_name: str
    header: OnnxHeader
    model: Path
    interface: Interface
    samples: tuple[Tensors, ...]
    generated: bool
    precision: Precision
    warnings: tuple[str, ...]

    def source_at(self, path: Path) -> ReferenceModel:
        """The source, or a copy of it with more outputs."""
        return ReferenceModel(path, read_header(path), self.header, interface=self.interface)

    def reference(self, path: Path, samples: tuple[Tensors, ...]) -> Reference:
        return reference_on(self.source_at(path), samples, self.precision, generated=self.generated)


def prepare_comparison(staged_model: StagedModel, options: PushOptions, resources: ExitStack) -> ComparisonSetup:
    """The source stays readable until `resources` is closed."""
    manifest = staged_model.subject.manifest
    if not manifest.model.endswith(".onnx"):
        raise UnsupportedModelError(
            f"layers are compared only where a device runs ONNX, and the {manifest.backend} back end runs "
            f"{manifest.name} as an {Path(manifest.model).suffix} file, whose inner values it cannot expose",
            hint="Compare the ONNX source with --backend cpu, which shows whether the fault is this back end's.",
        )
    copies = {file.path: staged_model.copy_of(file.path) for file in manifest.model_files}
    model = copies[manifest.model]
    assert model is not None
    own = read_header(model)
    warnings: tuple[str, ...] = ()
    if named := Path(options.source) if options.source else _in_working_folder(staged_model):
        source, name = resources.enter_context(opened(named, None)).path, named.name
    elif staged_model.source or manifest.compiled is None:
        source, name = staged_model.source or model, manifest.source.path
    else:
        source, name = model, "the release's own model"
        warnings = (f"{manifest.source.path} was not found, so a compiler fault cannot be detected; pass --source",)
    header = read_onnx_header(source, _SOURCE_HINT)
    if {spec.name for spec in header.inputs} != {spec.name for spec in own.inputs}:
        raise UnsupportedModelError(f"{name} has different inputs from {manifest.name}", hint=_SOURCE_HINT)
    if random := header.random_operators():
        raise UnsupportedModelError(f"{name} draws random numbers ({', '.join(random)}), so no two runs agree")
    passes = (manifest.compiled or {}).get("passes", ())
    interface = Interface(nhwc=source != model and any(it["name"] == "nhwc-layout" and it["changed"] for it in passes))
    precision = (
        precision_of({model: own}, None, None) if manifest.check.waived else Precision.of(manifest.check.tolerance)
    )
    if options.tolerance is not None:
        precision = replace(precision, relative=options.tolerance, min_snr_db=None)
    samples = _samples(staged_model, options, interface, header)
    generated = options.inputs is None and manifest.check.sample_kind != "real"
    precision = precision.under(manifest.options, manifest.backend)
    return ComparisonSetup(
        source, name, header, model, interface, samples, generated, precision, warnings + options.left_out()
    )


def _in_working_folder(staged_model: StagedModel) -> Path | None:
    source = staged_model.subject.manifest.source
    path = Path(Path(source.path).name)
    return path if staged_model.source is None and path.is_file() and sha256_of(path) == source.digest else None


def _samples(
    staged_model: StagedModel, options: PushOptions, interface: Interface, header: OnnxHeader
) -> tuple[Tensors, ...]:
    """Return the samples to run. For a model file, the staged check already holds those from `options`."""
    if staged_model.source is None and options.inputs is not None:
        images = images_under(staged_model.subject.manifest.recipe, options.images)
        return tuple(within_limit(interface.stream(options.inputs, header.inputs, images)))
    copies = (staged_model.copy_of(sample.inputs) for sample in staged_model.subject.manifest.check.samples)
    samples = tuple(read_npz(copy) for copy in copies if copy) or tuple(
        islice(generated_samples(staged_model.inputs), 1)
    )
    if not samples:
        raise InvalidInputError("there is no sample to run, and none can be generated", hint="Pass --inputs.")
    return samples
