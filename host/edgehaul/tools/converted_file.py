"""Compiles a model to the format of a back end that has a converter."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.cache import Cache
from edgehaul.compiler.compiler import compile_model, put_in_place, staging
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.report import INT8_NOT_USED, CompileReport
from edgehaul.release.converters import converted, converter_of
from edgehaul.release.model_files import ModelFiles
from edgehaul.state.home import Home
from edgehaul_core.comparison import describe_failures
from edgehaul_core.errors import CompileError, UnsupportedModelError


def compile_converted(
    job: CompileJob, config: CompileConfig, output: Path, home: Home, on_progress: OnProgress
) -> CompileReport:
    """Write `output`, unless its own runtime, on this host, answers differently from the job's reference."""
    with staging(job.source, output) as folder:
        report = compile_model(job, config, onnx := folder / "main.onnx", Cache.of(home), on_progress)
        on_progress(Progress(f"converting for {config.target.backend}"))
        try:
            return _convert(job, str(config.target.backend), onnx, report, output, home)
        except (CompileError, UnsupportedModelError) as error:
            if not (config.options.prefer_int8 and report.quantization):
                raise
            warning = f"{INT8_NOT_USED}: {error.message}"
    in_float = replace(config, options=replace(config.options, prefer_int8=False))
    report = compile_converted(job, in_float, output, home, on_progress)
    return replace(report, warnings=(*report.warnings, warning))


def _convert(
    job: CompileJob, backend: str, onnx: Path, report: CompileReport, output: Path, home: Home
) -> CompileReport:
    model, converter = converted(ModelFiles.gather(onnx, "model"), backend, onnx.parent, home), converter_of(backend)
    assert converter is not None
    staged = model.files[model.main].rename(onnx.with_name(output.name))
    reference = job.quantized_reference(report.quantization.method) if report.quantization else job.reference
    comparison = reference.judge(converter.answers(staged, reference.inputs, home))
    if fault := describe_failures(comparison):
        raise CompileError(f"the conversion changed what the model computes, so nothing was written: {fault}")
    put_in_place([staged], output)
    size_bytes = model.header.size_bytes
    return replace(report, output=str(output), data_file=None, size_after_bytes=size_bytes, comparison=comparison)
