"""A release on the host, ready to be sent."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from edgehaul.check import Reference
from edgehaul.compiler import CompileReport
from edgehaul.release.model_files import ModelFiles
from edgehaul_core.comparison.bounds import write_bounds
from edgehaul_core.manifest import CHECK_VERSION, CheckPlan, File, Manifest, Sample
from edgehaul_core.tensor_bytes import write_npz

T = TypeVar("T")
WAIVED = CheckPlan(waived=True, skip_reason="--no-check was given.")


@dataclass(frozen=True)
class ReleaseBundle:
    """A release, and where its files are on the host.

    `check_hint` is what to tell the user if it fails its check. If it does not suit the device, `fallback` takes the
    cause and returns the release to try in its place, as `--prefer-int8` asks.
    """

    manifest: Manifest
    files: dict[File, Path]
    model: ModelFiles
    warnings: tuple[str, ...]
    check_hint: str = ""
    fallback: Callable[[str], ReleaseBundle] | None = None


def write_check(reference: Reference, folder: Path) -> tuple[CheckPlan, dict[File, Path]]:
    """The check that holds a device to `reference`, with its samples written to `folder`."""
    files = {}

    def saved(name: str, write: Callable[[Path, T], None], content: T) -> str:
        write(path := folder / name, content)
        files[File.of(path, f"check/{name}")] = path
        return f"check/{name}"

    def sample(index: int) -> Sample:
        inputs = saved(f"{index}.inputs.npz", write_npz, reference.inputs[index])
        if not reference.expected:
            return Sample(inputs)
        expected = saved(f"{index}.expected.npz", write_npz, reference.expected[index])
        return Sample(inputs, expected, saved(f"{index}.bounds.npz", write_bounds, reference.bounds[index]))

    samples = tuple(map(sample, range(len(reference.inputs))))
    plan = CheckPlan(samples, reference.tolerance, reference.generated, False, reference.skip_reason, CHECK_VERSION)
    return plan, files


def portable_report(report: CompileReport) -> dict[str, Any]:
    """The report, less what depends on where and when it was made."""
    data = json.loads(json.dumps(asdict(report)))
    return {
        key: value
        for key, value in data.items()
        if key not in ("output", "data_file", "cached", "recipe", "recipe_file")
    }
