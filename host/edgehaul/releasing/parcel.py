"""A release on the host, ready to be sent."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from edgehaul.checking import Reference
from edgehaul.compiling import CompileReport
from edgehaul.releasing.model_files import ModelFiles
from edgehaul_core.manifest import CheckPlan, File, Manifest, Sample
from edgehaul_core.tensor_bytes import write_npz
from edgehaul_core.tensors import Tensors

WAIVED = CheckPlan(waived=True, skip_reason="--no-check was given.")


@dataclass(frozen=True)
class Parcel:
    """A release, and where its files are on the host. `quantized` says that the compiler did that."""

    manifest: Manifest
    files: dict[File, Path]
    model: ModelFiles
    quantized: bool
    warnings: tuple[str, ...]


def write_check(reference: Reference, folder: Path) -> tuple[CheckPlan, dict[File, Path]]:
    """The check that holds a device to `reference`, with its samples written to `folder`."""
    files = {}

    def saved(name: str, tensors: Tensors) -> str:
        write_npz(path := folder / name, tensors)
        files[File.of(path, f"check/{name}")] = path
        return f"check/{name}"

    samples = tuple(
        Sample(
            saved(f"{index}.inputs.npz", inputs),
            saved(f"{index}.expected.npz", reference.expected[index]) if reference.expected else None,
        )
        for index, inputs in enumerate(reference.inputs)
    )
    return CheckPlan(samples, reference.tolerance, reference.generated, skip_reason=reference.skip_reason), files


def evidence(report: CompileReport) -> dict[str, Any]:
    """The report, less what depends on where and when it was made."""
    data = json.loads(json.dumps(asdict(report)))
    return {key: value for key, value in data.items() if key not in ("output", "data_file", "cached")}
