"""A runtime's kernels, and those that a model lacks."""

from __future__ import annotations

from edgehaul.cli import terminal
from edgehaul.deploy.kernels.report import KernelReport
from edgehaul_core.messages import Kernel


def show(where: str, report: KernelReport) -> None:
    if report.unlisted_reason:
        terminal.say(f"{where}: no answer, as {report.unlisted_reason}", "yellow")
    elif report.model is None:
        operators = {(kernel.domain, kernel.op) for kernel in report.kernels}
        terminal.say(
            f"{where}: {report.runtime} has {len(report.kernels)} kernels for {len(operators)} operators", "bold"
        )
        terminal.table(("OPERATOR", "DOMAIN", "OPSETS", "TYPES"), map(_row, report.kernels))
    elif report.missing:
        terminal.say(f"{where}: {report.runtime} lacks kernels for {report.model}", "bold red")
        rows = [(item.op, item.opset or None, ", ".join(item.types) or "any") for item in report.missing]
        terminal.table(("OPERATOR", "OPSET", "TYPES"), rows)
    else:
        terminal.say(f"{where}: no operator of {report.model} lacks a kernel in {report.runtime}", "green")


def _row(kernel: Kernel) -> tuple[str, str, str, str]:
    first, last = kernel.first_opset, kernel.last_opset
    opsets = f"{first}+" if last is None else str(first) if last == first else f"{first}-{last}"
    types = "; ".join(f"{constraint.name}: {' '.join(constraint.allowed)}" for constraint in kernel.types)
    return kernel.op, kernel.domain, opsets, types
