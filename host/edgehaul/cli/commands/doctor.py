"""`doctor`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli.flags import common as opt
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views.doctor import diagnosis_to_json, show_diagnosis
from edgehaul.common.parallel import Outcome
from edgehaul.common.paths import require_output_file
from edgehaul.common.progress import OnProgress, silent
from edgehaul.device import Device
from edgehaul.doctor import Diagnosis
from edgehaul_core.errors import EdgehaulError, UnreachableError, UsageError
from edgehaul_core.files import replacing

app = typer.Typer()


@app.command()
def doctor(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    backend: opt.Backend = None,
    full: Annotated[
        bool, typer.Option("--full", help="Also test the back end's whole contract, with a temporary model.")
    ] = False,
    model: Annotated[
        Path | None, typer.Option("--model", metavar="FILE", help="With --full: use this model, not the built-in one.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.md", help="With --full: write the report there too.")
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """Find the first fault between this host and a device's accelerator, and say how to fix it."""
    if output and not full:
        raise UsageError("--output needs --full", hint="Add it.")
    if output:
        require_output_file(output, sources=[model] if model else [])
    selection = Selection(device, group, everything, exclude)

    def examine(target: Device, on_progress: OnProgress = silent) -> Diagnosis:
        diagnosis = target.doctor(backend=backend, full=full, model=model, on_progress=on_progress)
        if diagnosis.report and (path := selection.own_path(output, target.name)):
            with replacing(path) as partial:
                partial.write_text(diagnosis.report, encoding="utf-8")
        return diagnosis

    outcomes = selection.each_with_progress(examine) if full else selection.each(examine)
    report(list(map(_failing_if_broken, outcomes)), as_json, one_by_one(show_diagnosis), diagnosis_to_json)


def _failing_if_broken(outcome: Outcome[Diagnosis]) -> Outcome[Diagnosis]:
    if outcome.value is None or (broken := outcome.value.first_broken) is None:
        return outcome
    kind = UnreachableError if outcome.value.unreachable else EdgehaulError
    return replace(outcome, error=kind(f"{broken.step}: {broken.detail}", hint=broken.cure or ""))
