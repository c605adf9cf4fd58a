"""Trying a deployed model on samples, and saving what it answers."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from edgehaul.client.agent import Outputs
from edgehaul.common.paths import require_output_file
from edgehaul.device import Device
from edgehaul.samples import ImageOptions, Samples, generated_samples, read_samples
from edgehaul_core.errors import InvalidInputError, UsageError
from edgehaul_core.files import replacing
from edgehaul_core.messages import Release
from edgehaul_core.tensor_bytes import write_npz
from edgehaul_core.tensors import takes_hint


def run_samples(device: Device, release: Release, inputs: Samples | None, images: ImageOptions) -> list[Outputs]:
    """One answer for each sample. With no `inputs`, the first generated sample that the model accepts."""
    name, described = release.manifest.name, release.description
    specs = described.inputs
    if inputs is not None:
        return [
            device.run(name, sample, live=False)
            for sample in read_samples(inputs, specs, images, described.other_inputs or ())
        ]
    reason = "inputs of this type or size are not generated"
    for sample in generated_samples(specs):
        try:
            return [device.run(name, sample, live=False)]
        except InvalidInputError as error:
            reason = error.message
    raise InvalidInputError(f"no generated sample will do: {reason}", hint=f"Pass --inputs. {takes_hint(specs)}")


def answer_files(output: Path, samples: Sequence[Path]) -> list[Path]:
    """Where the answers go: one to `output`, and several to a folder of that name less `.npz`, fit for --expected."""
    if len(samples) < 2:
        require_output_file(output, suffix=".npz", sources=samples)
        return [output]
    folder = output.with_suffix("") if output.suffix.lower() == ".npz" else output
    files = [folder / f"{index:04}.npz" for index in range(len(samples))]
    if not folder.is_dir():
        require_output_file(folder)
        taken = folder.exists()
    else:
        taken = folder.samefile(samples[0].parent) or bool(set(folder.iterdir()) - set(files))
    if taken:
        raise UsageError(f"{folder} is taken by the samples or other files", hint="Name a new folder for the outputs.")
    return files


def save_answers(answers: list[Outputs], files: list[Path]) -> Path:
    """Returns the one file, or the folder of several."""
    files[0].parent.mkdir(exist_ok=True)
    for file, answer in zip(files, answers, strict=True):
        with replacing(file) as draft:
            write_npz(draft, answer)
    return files[0].parent if files[1:] else files[0]
