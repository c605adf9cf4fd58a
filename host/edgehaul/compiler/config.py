"""The configuration of one compilation."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from edgehaul.compiler.options import CompileOptions
from edgehaul.compiler.targets import Target


@dataclass(frozen=True)
class CompileConfig:
    """`options` must be validated. With `opset_only`, no optimization runs. `left_out` names faulty passes to skip.

    `recipe` is text for the result's metadata.
    """

    options: CompileOptions = field(default_factory=CompileOptions)
    target: Target = field(default_factory=Target)
    opset_only: bool = False
    infer_shapes: bool = False
    left_out: tuple[str, ...] = ()
    recipe: str | None = None

    def narrowed(self) -> CompileConfig:
        """Drop the target details that cannot affect the result, so that different devices share a compilation."""
        if self.options.quantizes:
            return self
        return replace(self, target=replace(self.target, machine=None, cpu_features=()))
