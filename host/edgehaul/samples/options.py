"""The options that name samples."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgehaul_core.options import Heading
from edgehaul_core.tensors import Tensors

Samples = str | os.PathLike[str] | Tensors | Sequence[Tensors] | Sequence[Path]
"""What a user may pass: a file, a folder of files, tensors by name, several such mappings, or several files."""


def samples_option(heading: Heading, help: str) -> Any:
    """Declare an option of type `Samples | None`. A release's identity covers the samples' content."""
    return heading.option(help, "S", fingerprint=_fingerprint)


def _fingerprint(samples: Samples) -> str:
    from edgehaul.samples.read import fingerprint  # It loads NumPy, which `--help` must not wait for.

    return fingerprint(samples)
