"""The command `compare`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from edgehaul.cli import candidates
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import release
from edgehaul.cli.flags.options import with_flags
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views import divergence as view
from edgehaul.common.parallel import Outcome
from edgehaul_core.errors import CheckFailedError, UsageError

if TYPE_CHECKING:
    from edgehaul.performance.profiling.divergence import Divergence

app = typer.Typer()


@app.command()
@with_flags
def compare(
    model: Annotated[
        str,
        typer.Argument(
            metavar="NAME|FILE", help="A model on the device, or a model file.", autocompletion=candidates.models
        ),
    ],
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    layers: Annotated[bool, typer.Option("--layers", help="List every layer, not only those near the fault.")] = False,
    *,
    source: release.Source,
    inputs: release.Inputs,
    backend: opt.Backend = None,
    tolerance: release.Tolerance,
    images: opt.Images,
    no_compile: release.NoCompile,
    compiling: release.Compile,
    as_json: opt.Json = False,
) -> None:
    """Find the layer at which a device's numbers first leave the source's.

    To compare two profiles, use `deploy sessions compare`.
    """
    compiling = compiling.validated()
    if no_compile and compiling.rewrites:
        raise UsageError("--no-compile contradicts the options that change the model", hint="Leave one out.")
    outcomes = Selection(device, group, everything, exclude).each_with_progress(
        lambda target, on_progress: target.compare_layers(
            model,
            source=source,
            inputs=inputs,
            backend=backend,
            tolerance=tolerance,
            images=images,
            compile=False if no_compile else compiling,
            on_progress=on_progress,
        )
    )
    show = one_by_one(view.show_every_layer if layers else view.show)
    report([_judged(outcome) for outcome in outcomes], as_json, show)


def _judged(outcome: "Outcome[Divergence]") -> "Outcome[Divergence]":
    if outcome.value is None or not outcome.value.diverged:
        return outcome
    return replace(outcome, error=CheckFailedError(view.verdict(outcome.value)))
