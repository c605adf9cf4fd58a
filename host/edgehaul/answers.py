"""Trying a deployed model on samples, and saving what it answers."""

from __future__ import annotations

from pathlib import Path

from edgehaul.device import Device
from edgehaul.paths import require_output_file
from edgehaul.reaching.client import Outputs
from edgehaul.samples import ImageOptions, Samples, generated_samples, read_samples
from edgehaul_core.errors import InvalidInputError, UsageError
from edgehaul_core.files import replacing
from edgehaul_core.tensor_bytes import write_npz
from edgehaul_core.tensors import takes_hint


def run_samples(device: Device, name: str, inputs: Samples | None, images: ImageOptions) -> list[Outputs]:
    """One answer for each sample. With no `inputs`, the first generated sample that the model accepts."""
    specs = device.describe(name).inputs
    if inputs is not None:
        return [device.run(name, sample) for sample in read_samples(inputs, specs, images)]
    reason = "inputs of this type or size are not generated"
    for sample in generated_samples(specs):
        try:
            return [device.run(name, sample)]
        except InvalidInputError as error:
            reason = error.message
    raise InvalidInputError(f"no generated sample will do: {reason}", hint=f"Pass --inputs. {takes_hint(specs)}")


def save_answers(answers: list[Outputs], path: Path) -> Path:
    """One answer goes to `path`. Several go to a folder of that name less `.npz`, fit for --expected."""
    files = [path]
    if len(answers) > 1:
        path = path.with_suffix("") if path.suffix.lower() == ".npz" else path
        if not path.is_dir():
            require_output_file(path)
            path.mkdir()
        files = [path / f"{index:04}.npz" for index in range(len(answers))]
        if set(path.iterdir()) - set(files):
            raise UsageError(f"the folder {path} holds other files", hint="Name a new folder for the outputs.")
    elif path.suffix.lower() not in ("", ".npz"):
        raise UsageError(f"outputs are saved as NumPy's .npz, and not as {path.suffix}", hint="Name an .npz file.")
    for file, answer in zip(files, answers, strict=True):
        require_output_file(file)
        with replacing(file) as draft:
            write_npz(draft, answer)
    return path
