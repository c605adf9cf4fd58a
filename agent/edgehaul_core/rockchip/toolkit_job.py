"""The files through which the host and the simulator's worker talk to `toolkit_program.py`."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Optional

import numpy as np

from edgehaul_core.errors import BackendError
from edgehaul_core.tensor_bytes import read_npz, write_npz
from edgehaul_core.tensors import Array, Tensors, TensorSpec
from edgehaul_core.text import printable

PROGRAM = Path(__file__).with_name("toolkit_program.py")
CALIBRATION_FILE = "calibration.npz"
TIMEOUT_S = 3600.0

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_RAISED = re.compile(r"^\w*(?:Error|Exception): (?!Traceback)(.+(?:\n {4,}\S.*)*)", re.MULTILINE)
_LOGGED = re.compile(r"^E (?:RKNN: \[[\d:.]+\] )?(?!.*(?:Unkown op target|Traceback|2 version:))(.+)", re.MULTILINE)


@dataclass(frozen=True)
class ToolkitJob:
    """One build. With `calibration` it is in int8. `input_shapes` fixes the shapes that the model leaves free.

    The program writes the model to `export`, if that is set, and simulates the first `samples` of `write_inputs`.
    A layer whose int8 output has less than `min_cosine` of cosine similarity to its float one stays in float16.
    """

    model: str
    platform: str
    calibration: str = ""
    export: str = ""
    samples: int = 0
    min_cosine: Optional[float] = None
    custom_string: str = ""
    input_shapes: dict[str, list[int]] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(asdict(self)), encoding="utf-8")


def write_calibration(path: Path, samples: Iterable[Tensors], specs: Sequence[TensorSpec]) -> int:
    """Hold one sample in memory at a time, and return their number. Equal samples give equal bytes."""
    count = 0
    with zipfile.ZipFile(path, "w") as archive:
        for count, sample in enumerate(samples, 1):
            for index, spec in enumerate(specs):
                with archive.open(zipfile.ZipInfo(f"{count}-{index}.npy"), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, sample[spec.name], allow_pickle=False)
    return count


def write_inputs(folder: Path, sample: int, inputs: Tensors, specs: Sequence[TensorSpec]) -> None:
    write_npz(folder / f"inputs-{sample}.npz", {str(index): inputs[spec.name] for index, spec in enumerate(specs)})


def outputs_file(folder: Path, sample: int) -> Path:
    return folder / f"outputs-{sample}.npz"


def read_outputs(folder: Path, sample: int, specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """The simulator's answer, with the names, types and shapes of `specs`."""
    arrays = list(read_npz(outputs_file(folder, sample)).values())
    shapes = [[size for size in spec.shape or () if isinstance(size, int)] for spec in specs]
    if [array.size for array in arrays] != [np.prod(shape) for shape in shapes]:
        raise BackendError(
            f"Rockchip's simulator gave shapes {[array.shape for array in arrays]} for {', '.join(map(str, specs))}",
            hint="Push the ONNX model itself, so that the .rknn and the simulator are built from the same file.",
        )
    return {spec.name: array.astype(spec.dtype).reshape(shape) for spec, array, shape in zip(specs, arrays, shapes)}


def cause_in(log: str) -> str:
    """The toolkit's own words for a failure, or nothing. It raises some errors, and only logs others."""
    plain = _COLOUR.sub("", log)
    causes = _RAISED.findall(plain)[:1] or list(dict.fromkeys(_LOGGED.findall(plain)))[-2:]
    return printable(" ".join(" ".join(causes).split())[:600])
