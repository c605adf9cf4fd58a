"""What the compiler did."""

from __future__ import annotations

from dataclasses import asdict

from edgehaul.cli import terminal
from edgehaul.compiling import CompileReport
from edgehaul_core.files import format_size


def show(report: CompileReport, as_json: bool) -> None:
    if report.skip_reason:
        terminal.warn(f"the result was not compared with its source: {report.skip_reason}")
    if as_json:
        terminal.print_json(asdict(report))
        return
    sizes = f"{format_size(report.size_before_bytes)} to {format_size(report.size_after_bytes)}"
    terminal.say(f"wrote {report.output}: {report.nodes_before} to {report.nodes_after} nodes, {sizes}", "bold")
    terminal.table((), [(f"  {step.name}", step.detail if step.changed else "no change") for step in report.passes])
    for output in report.comparison:
        terminal.say(f"  output {output.name}: {output.detail}", "green" if output.passed else "yellow")
