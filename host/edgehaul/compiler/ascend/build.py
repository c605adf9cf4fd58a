"""From an ONNX model to an `.om`. The passes are compared on the host; atc's work only a device can check."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgehaul.check.host_runtime import read_onnx_header
from edgehaul.check.interface import Interface
from edgehaul.compiler.ascend.atc import Chip
from edgehaul.compiler.ascend.shapes import Shapes, plan_shapes
from edgehaul.compiler.cache import Cache, key_of
from edgehaul.compiler.compiler import compile_model, put_in_place, staging
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.options import CompileOptions
from edgehaul.compiler.report import AtcReport, CompileReport
from edgehaul.compiler.targets import TARGETS
from edgehaul_core.ascend import atc_options
from edgehaul_core.ascend.atc_options import AIPP_FILE, INPUT_FILES, MODEL_FILE, AtcInput, AtcOptions, Gear
from edgehaul_core.errors import CompileError, CorruptModelError, UnsupportedModelError
from edgehaul_core.files import sha256_of
from edgehaul_core.formats import read_header
from edgehaul_core.tensors import Tensors, TensorSpec

MAX_OPSET, MAX_IR_VERSION = 15, 8
"""atc cannot be asked for its limits, so these are cautious. `--opset` overrides them."""

_NOT_COMPARED = "this host cannot run an .om, so only the ONNX that atc was given was compared; `push` checks the rest"


@dataclass(frozen=True)
class OmJob:
    """A job whose samples fit the model that atc will build."""

    job: CompileJob
    shapes: Shapes

    @classmethod
    def prepare(cls, model: Path, options: CompileOptions, **basis: Any) -> OmJob:
        """`basis` is as for `CompileJob.prepare`. Samples may be in any gear; generated ones are in the first."""
        if options.quantize:
            raise UnsupportedModelError("--quantize does not apply to an .om", hint="Choose a --precision-mode.")
        header = read_onnx_header(model, "Only an ONNX, PyTorch or Paddle model can be compiled.")
        shapes = plan_shapes(header.inputs, options)
        if shapes.gears and basis.get("inputs") is not None:
            job = CompileJob.prepare(model, replace(options, input_shapes=shapes.fixed), **basis)
            samples = (job.interface.inward(sample, header.inputs) for sample in job.reference.inputs)
            if all(_in_a_gear(sample, shapes) for sample in samples):
                return cls(job, shapes)
        first = shapes.in_gear(shapes.gears[0] if shapes.gears else ())
        return cls(CompileJob.prepare(model, replace(options, input_shapes=first), **basis), shapes)


@dataclass(frozen=True)
class Built:
    """`onnx` is what atc was given."""

    om: Path
    onnx: Path
    report: CompileReport


def compile_om(work: OmJob, chip: Chip, output: Path, cache: Cache | None) -> CompileReport:
    with staging(work.job.source, output) as folder:
        built = build_om(work, chip, folder, cache)
        put_in_place([built.om.rename(folder / output.name)], output)
    reasons = filter(None, (built.report.skip_reason, _NOT_COMPARED))
    return replace(built.report, output=str(output), skip_reason="; ".join(reasons))


def build_om(work: OmJob, chip: Chip, folder: Path, cache: Cache | None) -> Built:
    """Works in the temporary `folder`, where the results stay."""
    options, onnx, om = work.job.options, folder / MODEL_FILE, folder / "result.om"
    asked = _atc_options(work, chip)
    target = TARGETS["ascend"]
    if options.opset is None:
        target = replace(target, max_opsets={"ai.onnx": MAX_OPSET}, max_ir_version=MAX_IR_VERSION)
    goal = CompileConfig(replace(options.without_vendor_options(), input_shapes=work.shapes.fixed), target)
    report = compile_model(work.job, goal, onnx, cache)
    if options.aipp is not None:
        shutil.copyfile(options.aipp, folder / AIPP_FILE)

    # Without a version, an upgrade of atc would go unnoticed.
    cache = cache if chip.atc.version else None
    digests = {name: sha256_of(folder / name) for name in INPUT_FILES if (folder / name).exists()}
    key = key_of(["atc", chip.atc.version, asked.arguments(), digests])
    cached = bool(cache and cache.fetch(key, [om]))
    if not cached:
        chip.atc.run(asked, folder).replace(om)
        _require_whole(om)
    precision_mode = asked.precision_mode or atc_options.DEFAULT_PRECISION
    report = replace(
        report,
        data_file=None,
        size_after_bytes=om.stat().st_size,
        atc=AtcReport(chip.soc, precision_mode, chip.atc.place, chip.atc.version, tuple(asked.arguments())),
        warnings=(*work.shapes.warnings, *report.warnings),
        cached=cached,
    )
    if cache and not cached:
        cache.store(key, [om], report)
    return Built(om, onnx, report)


def _atc_options(work: OmJob, chip: Chip) -> AtcOptions:
    options, shapes = work.job.options, work.shapes
    channels_last = options.layout == "nhwc"
    specs = [TensorSpec(name, "", sizes) for name, sizes in shapes.sizes.items()]
    return AtcOptions(
        soc=chip.soc,
        inputs=tuple(
            AtcInput(spec.name, tuple(size for size in spec.shape or () if isinstance(size, int)))
            for spec in Interface(nhwc=channels_last).specs(specs)
        ),
        precision_mode=options.precision_mode,
        gear_kind=shapes.gear_kind,
        gears=tuple(map(Gear, shapes.gears)),
        channels_last=channels_last,
        aipp=options.aipp is not None,
        machine=chip.machine if chip.machine in atc_options.MACHINES else None,
        timeout_s=options.atc_timeout_s,
    )


def _in_a_gear(sample: Tensors, shapes: Shapes) -> bool:
    given = {name: array.shape for name, array in sample.items()}
    return any(given == shapes.in_gear(gear) for gear in shapes.gears)


def _require_whole(om: Path) -> None:
    try:
        read_header(om)
    except (CorruptModelError, UnsupportedModelError) as error:
        raise CompileError(
            f"atc reported success, but its model cannot be read: {error.message}",
            hint="Check that the disk had room, where atc ran.",
        ) from error
