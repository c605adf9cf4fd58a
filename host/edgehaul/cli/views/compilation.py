"""What the compiler did."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from edgehaul.cli import terminal
from edgehaul.cli.views.predictions import show_recipe
from edgehaul.compiler import CompileReport
from edgehaul.compiler.quantization.report import QuantizationReport
from edgehaul_core.files import format_size

_MAX_NAMES = 12


def show(report: CompileReport, as_json: bool) -> None:
    if as_json:
        terminal.print_json(asdict(report))
    else:
        _show_text(report)
    for warning in report.warnings:
        terminal.warn(warning)
    if report.skip_reason:
        terminal.warn(f"the result was not shown to match its source: {report.skip_reason}")


def _show_text(report: CompileReport) -> None:
    facts = [
        f"{report.nodes_before} to {report.nodes_after} nodes",
        f"{format_size(report.size_before_bytes)} to {format_size(report.size_after_bytes)}",
        *[f"opset {report.opset_before} to {report.opset_after}"] * (report.opset_before != report.opset_after),
    ]
    purpose = f" for {report.target}" if report.target else ""
    terminal.say(f"wrote {report.output}{purpose}: {', '.join(facts)}{' (cached)' * report.cached}", "bold")
    for file in filter(None, (report.data_file, report.tailoring_file, report.recipe_file)):
        terminal.say(f"  and {file}")
    rows = [(f"  {step.name}", step.detail or "left out") for step in report.passes if step.changed or step.fault]
    if idle := len(report.passes) - len(rows):
        rows.append(("  no change", f"{idle} {'other ' * bool(rows)}pass{'es' * (idle > 1)}"))
    if atc := report.atc:
        version = f" (CANN {atc.version})" if atc.version else ""
        rows.append(("  atc", f"for {atc.soc} in {atc.precision_mode}, on the {atc.place}{version}"))
    if rknn := report.rknn:
        calibrated = f", calibrated on {rknn.calibration_samples} samples" if rknn.calibration_samples else ""
        rows.append((f"  rknn-toolkit2 {rknn.version}", f"for {rknn.soc} in {rknn.precision}{calibrated}"))
        if rknn.min_cosine:
            rows.append(("  kept in float16", f"layers whose cosine similarity in int8 is below {rknn.min_cosine}"))
    terminal.table((), [*rows, *(_quantization(report.quantization) if report.quantization else ())])
    show_recipe(report.recipe)
    if report.sample_kind:
        place = ", in Rockchip's simulator" if report.rknn else ""
        terminal.say(f"  compared with its source on {report.sample_kind} samples{place}")
    before = {output.name: output for output in report.comparison_before}
    for output in report.comparison:
        line = f"  output {output.name}{' before atc' * bool(report.atc)}: {output.detail}"
        if output.name in before and output.snr_db is not None:
            ratio = f"; {output.snr_db:.1f} dB" * (report.tolerance.min_snr_db is None)
            line += f"{ratio}; cosine {output.cosine:.5f} (before quantizing: {before[output.name].detail})"
        terminal.say(line, "green" if output.passed else "yellow")


def _quantization(report: QuantizationReport) -> list[tuple[str, str]]:
    losses = ", ".join(f"{layer.node} ({layer.op}, {layer.snr_db:.1f} dB)" for layer in report.worst_layers)
    rows = [
        (f"  quantize {report.method}", f"{report.quantized_nodes} nodes: {report.scheme}"),
        ("  accuracy", str(report.accuracy or "")),
        ("  lose most", losses),
        ("  kept in float", listed(report.kept_in_float)),
    ]
    return [row for row in rows if row[1]]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES} more (--json has all)" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more
