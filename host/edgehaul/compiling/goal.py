"""What one compilation is to reach."""

from __future__ import annotations

from dataclasses import dataclass, field

from edgehaul.compiling.options import CompileOptions
from edgehaul.compiling.targets import Target


@dataclass(frozen=True)
class Goal:
    """`options` are validated. `target` has the limits of the host's runtime too, which must run the result."""

    options: CompileOptions = field(default_factory=CompileOptions)
    target: Target = field(default_factory=Target)
