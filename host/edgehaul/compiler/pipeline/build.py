"""Runs the passes, quantization and format conversion, and compares each result with the reference."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edgehaul.check import Reference
from edgehaul.check.host_runtime import host_limits, read_onnx_header
from edgehaul.check.picture_range import record_assumption
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.formats.ort import write_ort
from edgehaul.compiler.graph.model import data_path
from edgehaul.compiler.graph.traversal import count_nodes
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.pipeline.pass_manager import rewrite
from edgehaul.compiler.pipeline.verify import verify
from edgehaul.compiler.quantization.quantizer import QUANTIZING, quantize
from edgehaul.compiler.report import CALIBRATED_WARNING, INT8_NOT_USED, CompileReport
from edgehaul_core.errors import CompileError, UnsupportedModelError
from edgehaul_core.formats import OrtHeader, read_header
from edgehaul_core.formats.onnx.contents import DEFAULT_DOMAIN


def build(
    job: CompileJob, config: CompileConfig, output: Path, tools: dict[str, str], on_progress: OnProgress
) -> CompileReport:
    """Write `output` and its data file. Their folder must be a scratch folder that this function may fill."""
    config = _runnable_here(config)
    flat = output.suffix.lower() == ".ort"
    model = output.with_suffix(".onnx") if flat else output
    report, reference = _preferred(job, config, model, tools, on_progress)
    report = replace(report, opset_after=read_onnx_header(model, "").opsets.get(DEFAULT_DOMAIN))
    if flat:
        unfused = (
            config.opset_only or config.options.train_model or (config.target.name and not config.target.fused_conv)
        )
        on_progress(Progress("writing the .ort format"))
        write_ort(model, output, fuse=not unfused)
        header = read_header(output)
        assert isinstance(header, OrtHeader)
        report = replace(report, data_file=None, nodes_after=header.node_count)
        report = _compared(report, output, reference, "the .ort format")
    files = [output, data_path(output)] if report.data_file else [output]
    return replace(report, size_after_bytes=sum(file.stat().st_size for file in files))


def _runnable_here(config: CompileConfig) -> CompileConfig:
    """If neither a device nor the user limits the opset and IR versions, apply the host runtime's limits."""
    target, limits = config.target, host_limits()
    if target.max_opsets or (config.options.opset or 0) > limits.max_opsets[DEFAULT_DOMAIN]:
        return config
    return replace(config, target=replace(target, max_ir_version=limits.max_ir_version, max_opsets=limits.max_opsets))


def _preferred(
    job: CompileJob, config: CompileConfig, output: Path, tools: dict[str, str], on_progress: OnProgress
) -> tuple[CompileReport, Reference]:
    options = config.options
    if not options.prefer_int8:
        return _build_onnx(job, config, output, tools, on_progress)
    method = "dynamic" if options.calibration is None else "static"
    if config.target.name and not config.target.int8:
        reason = f"the target {config.target.name} has no int8 kernels"
    elif skip_reason := job.quantized_reference(method).skip_reason:
        reason = f"it could not be checked: {skip_reason}"
    else:
        try:
            return _build_onnx(
                job, replace(config, options=replace(options, quantize=method)), output, tools, on_progress
            )
        except (CompileError, UnsupportedModelError) as error:
            reason = error.message
    report, reference = _build_onnx(job, config, output, tools, on_progress)
    return replace(report, warnings=(*report.warnings, f"{INT8_NOT_USED}: {reason}")), reference


def _build_onnx(
    job: CompileJob, config: CompileConfig, output: Path, tools: dict[str, str], on_progress: OnProgress
) -> tuple[CompileReport, Reference]:
    method = config.options.quantize
    scratch = output.parent / "float"
    scratch.mkdir(exist_ok=True)
    on_progress(Progress("compiling"))
    rewritten = rewrite(job, config, scratch / "float.onnx" if method else output, as_draft=bool(method))
    report = CompileReport(
        output=output.name,
        data_file=data_path(output).name if len(rewritten.files) > 1 else None,
        target=config.target.name,
        opset_before=job.header.opsets.get(DEFAULT_DOMAIN),
        nodes_before=rewritten.nodes_before,
        nodes_after=rewritten.nodes_after,
        size_before_bytes=sum(file.stat().st_size for file in {job.source, *job.data_files.values()}),
        size_after_bytes=0,
        passes=rewritten.passes,
        tolerance=job.reference.tolerance,
        comparison=rewritten.verdict.comparison,
        skip_reason=rewritten.verdict.skip_reason,
        sample_kind=job.reference.sample_kind,
        warnings=tuple(f"{step.name} was left out: {step.fault}" for step in rewritten.passes if step.fault),
        tools=tools,
    )
    if method is None or rewritten.draft is None:
        return report, job.reference

    reference = job.quantized_reference(method)
    calibration = None if config.options.calibration is None else job.calibration
    config = replace(config, left_out=tuple(step.name for step in rewritten.passes if step.fault))
    quantized, quantization = quantize(rewritten.draft, config, reference, calibration, scratch, job.judge, on_progress)
    on_progress(Progress(QUANTIZING, detail="comparing the result with the source"))
    assumption = record_assumption(quantized.model, job.header, config.options.calibration, job.images)
    nodes_after, files = count_nodes(quantized.model), quantized.write(output)
    del quantized
    report = replace(
        report,
        data_file=data_path(output).name if len(files) > 1 else None,
        nodes_after=nodes_after,
        quantization=quantization,
        tolerance=reference.tolerance,
        comparison_before=report.comparison,
        warnings=(
            *report.warnings,
            *quantization.warnings,
            *assumption,
            *[CALIBRATED_WARNING] * job.checks_on_calibration,
        ),
    )
    return _compared(report, output, reference, f"{method} quantization"), reference


def _compared(report: CompileReport, model: Path, reference: Reference, step: str) -> CompileReport:
    verdict = verify(model, reference)
    if verdict.fault:
        raise CompileError(f"{step} changed what the model computes, so nothing was written: {verdict.fault}")
    return replace(report, comparison=verdict.comparison, skip_reason=verdict.skip_reason)
