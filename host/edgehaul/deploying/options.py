"""What a user can say about a push."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from edgehaul.compiling import CompileOptions
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import RunOptions

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class PushOptions:
    """`Device.push` documents each. `compile` is None for a model that travels as it is."""

    name: str | None = None
    backend: str | None = None
    inputs: Samples | None = None
    expected: Samples | None = None
    source: StrPath | None = None
    tolerance: float | None = None
    images: ImageOptions = PLAIN_IMAGES
    compile: CompileOptions | None = None
    check: bool = True
    run: RunOptions = field(default_factory=RunOptions)

    def __post_init__(self) -> None:
        if not self.check and (self.expected is not None or self.tolerance is not None):
            raise UsageError("--no-check contradicts --expected and --tolerance", hint="Leave one out.")
