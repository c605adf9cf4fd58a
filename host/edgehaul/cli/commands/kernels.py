"""The command `kernels`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli import terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.reporting import FAILED, Selection, one_by_one, report
from edgehaul.cli.views import kernels as view
from edgehaul.common.parallel import Outcome
from edgehaul.deploy.kernels.report import KernelReport, host_kernels
from edgehaul_core.errors import UnsupportedModelError

app = typer.Typer()


@app.command()
def kernels(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="An .onnx or .ort file.", readable=False)
    ] = None,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    backend: opt.Backend = None,
    as_json: opt.Json = False,
) -> None:
    """List a runtime's kernels, or the operators of FILE that lack one.

    With no device, the host's runtime.
    """
    if device or group or everything or backend:
        outcomes = Selection(device, group, everything, exclude).each(
            lambda target: target.kernels(file, backend=backend)
        )
        report([_judged(outcome) for outcome in outcomes], as_json, one_by_one(view.show))
        return
    found = host_kernels(file)
    if as_json:
        terminal.print_json({"ok": not found.missing, **asdict(found)})
    else:
        view.show("this host", found)
    raise typer.Exit(FAILED if found.missing else 0)


def _judged(outcome: Outcome[KernelReport]) -> Outcome[KernelReport]:
    if outcome.value is None or not outcome.value.missing:
        return outcome
    return replace(outcome, error=UnsupportedModelError(f"no kernel for {'; '.join(map(str, outcome.value.missing))}"))
