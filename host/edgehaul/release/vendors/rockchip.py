"""Rockchip's `rknn-toolkit2` as a vendor compiler. It runs on the host, in the `rknn` toolchain."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from edgehaul.compiler import CompileOptions, CompileReport
from edgehaul.compiler.cache import Cache
from edgehaul.compiler.compiler import require_output
from edgehaul.compiler.rockchip.build import RknnJob, build_rknn, compile_rknn, precision_hint
from edgehaul.compiler.rockchip.toolkit import RockchipToolkit
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.vendors import BuildDevice, VendorCompiler, VendorModel, portable_options
from edgehaul.state.home import Home
from edgehaul_core.manifest import File
from edgehaul_core.rockchip.versions import TOOLKIT_VERSION, require_runtime_for


class RknnCompiler(VendorCompiler[RockchipToolkit, RknnJob]):
    name, hardware, format = "rknn-toolkit2", "Rockchip", "rknn"
    keeps_interface = True

    def given_flags(self, options: CompileOptions) -> list[str]:
        return options.chip_flags

    def without_options(self, options: CompileOptions, backend: str) -> CompileOptions:
        return replace(options, soc=None)

    def find_toolchain(self, options: CompileOptions, device: BuildDevice | None) -> RockchipToolkit:
        if device is None:
            return RockchipToolkit.for_chip(options.soc, None, Home.from_environment())
        capabilities = device.context.capabilities(device.backend)
        require_runtime_for(TOOLKIT_VERSION, capabilities.runtime)
        return RockchipToolkit.for_chip(options.soc, capabilities.soc, device.context.home)

    def prepare(self, model: Path, options: CompileOptions, reference_inputs: dict[str, Any]) -> RknnJob:
        return RknnJob.prepare(model, portable_options(options, self.format), **reference_inputs)

    def skip_reason(self, job: RknnJob) -> str:
        return job.reference.skip_reason

    def build(self, job: RknnJob, toolchain: RockchipToolkit, folder: Path, cache: Cache | None) -> VendorModel:
        """Only the search for int8's layers needs the host's simulator, as the device checks the model.

        The stand-in carries the calibration samples, from which a simulated device repeats the build.
        """
        built = build_rknn(job, toolchain, folder, cache, compare=job.int8)
        stand_in = ModelFiles.gather(built.onnx, "source")
        if samples := built.calibration:
            stand_in = replace(stand_in, files={**stand_in.files, File.of(samples, f"source/{samples.name}"): samples})
        model = ModelFiles.gather(built.rknn, "model")
        return VendorModel(model, stand_in, built.report, job.reference, precision_hint(job))

    def compile(
        self,
        model: Path,
        options: CompileOptions,
        reference_inputs: dict[str, Any],
        toolchain: RockchipToolkit,
        output: Path,
        cache: Cache | None,
    ) -> CompileReport:
        job = self.prepare(model, options, reference_inputs)
        require_output(output, job.job.data_files.values(), [".rknn"])
        return compile_rknn(job, toolchain, output, cache)


RKNN_TOOLKIT = RknnCompiler()
