"""`doctor`."""

from dataclasses import replace

import typer

from edgehaul.cli.flags import common as opt
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views.doctor import diagnosis_to_json, show_diagnosis
from edgehaul.common.parallel import Outcome
from edgehaul.doctor import Diagnosis
from edgehaul_core.errors import EdgehaulError, UnreachableError

app = typer.Typer()


@app.command()
def doctor(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    backend: opt.Backend = None,
    as_json: opt.Json = False,
) -> None:
    """Find the first fault between this host and a device's accelerator, and say how to fix it."""
    outcomes = Selection(device, group, everything, exclude).each(lambda target: target.doctor(backend=backend))
    report(list(map(_failing_if_broken, outcomes)), as_json, one_by_one(show_diagnosis), diagnosis_to_json)


def _failing_if_broken(outcome: Outcome[Diagnosis]) -> Outcome[Diagnosis]:
    if outcome.value is None or (broken := outcome.value.first_broken) is None:
        return outcome
    kind = UnreachableError if outcome.value.unreachable else EdgehaulError
    return replace(outcome, error=kind(f"{broken.step}: {broken.detail}", hint=broken.cure or ""))
