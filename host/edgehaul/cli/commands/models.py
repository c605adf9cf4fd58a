"""Commands on the models that a device has."""

from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli import terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags.options import with_flags
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views import releases
from edgehaul.device import Device, pictures_for

app = typer.Typer()


@app.command()
@with_flags
def run(
    name: opt.ModelName,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    inputs: opt.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs; of several devices, as OUT.D.npz."),
    ] = None,
    *,
    images: opt.Images,
    as_json: opt.Json = False,
) -> None:
    """Run a model on your samples, or on a generated one."""
    from edgehaul.cli.views import outputs
    from edgehaul.samples.load import left_out, sample_files
    from edgehaul.tools.run_samples import answer_files, run_samples, save_answers

    selection = Selection(device, group, everything, exclude)

    def infer(target: Device) -> outputs.RunResult:
        samples = sample_files(inputs) if inputs else []
        path = selection.own_path(output, target.name, ".npz")
        files = answer_files(path, samples) if path else []
        release = target.history(name).active
        pictures = pictures_for(release, images)
        responses = run_samples(target, release, inputs, pictures)
        return outputs.RunResult(
            name, responses, samples, pictures, save_answers(responses, files) if files else None, left_out(inputs)
        )

    report(selection.each(infer), as_json, one_by_one(outputs.show), outputs.to_json)


@app.command("list")
def list_models(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    as_json: opt.Json = False,
) -> None:
    """List the models on devices; by default on all."""
    outcomes = Selection(device, group, everything, exclude, survey=True).each(Device.models)
    if not outcomes:
        terminal.note("There are no devices yet. `deploy device add` adds one, and `local` is this machine.")
    report(outcomes, as_json, releases.show_models, releases.models_to_json)


@app.command()
def describe(
    name: opt.ModelName,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    as_json: opt.Json = False,
) -> None:
    """Show a model's inputs and outputs, as the device's runtime reports them."""
    from edgehaul.cli.views import headers

    outcomes = Selection(device, group, everything, exclude).each(lambda target: target.history(name).active)
    report(outcomes, as_json, one_by_one(headers.show_release), headers.release_to_json)


@app.command()
def history(
    name: opt.ModelName,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    as_json: opt.Json = False,
) -> None:
    """List the releases that a device keeps of a model."""
    outcomes = Selection(device, group, everything, exclude).each(lambda target: target.history(name))
    report(outcomes, as_json, releases.show_histories, releases.history_to_json)


@app.command()
def load(
    name: opt.ModelName,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    as_json: opt.Json = False,
) -> None:
    """Check and serve a model that is unloaded or has failed."""
    outcomes = Selection(device, group, everything, exclude).each(lambda target: target.load(name))
    report(outcomes, as_json, one_by_one(releases.show_state), releases.state_to_json)


@app.command()
def unload(
    name: opt.ModelName,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    as_json: opt.Json = False,
) -> None:
    """Stop serving a model and free its memory; its releases stay."""

    def unload_one(target: Device) -> releases.Unloaded:
        status = target.unload(name)
        return releases.Unloaded(status, [each.hold for each in target.following() if each.model == name and each.hold])

    outcomes = Selection(device, group, everything, exclude).each(unload_one)
    report(outcomes, as_json, one_by_one(releases.show_unloaded), releases.unloaded_to_json)


@app.command()
def remove(
    name: opt.ModelName,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    yes: opt.Yes = False,
    as_json: opt.Json = False,
) -> None:
    """Delete a model and all its releases."""
    selection = Selection(device, group, everything, exclude)
    terminal.confirm(f"Delete {name} and all its releases from {', '.join(selection.names)}?", yes)

    def delete(target: Device) -> str:
        target.remove(name)
        return name

    show = one_by_one(lambda device, model: terminal.say(f"{device}: removed {model}"))
    report(selection.each(delete), as_json, show, lambda model: {"model": model})
