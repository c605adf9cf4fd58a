"""What one compilation is to reach."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from edgehaul.compiler.options import CompileOptions
from edgehaul.compiler.targets import Target


@dataclass(frozen=True)
class CompileConfig:
    """`options` are validated. With `opset_only`, no optimization runs. `left_out` names faulty passes."""

    options: CompileOptions = field(default_factory=CompileOptions)
    target: Target = field(default_factory=Target)
    opset_only: bool = False
    infer_shapes: bool = False
    left_out: tuple[str, ...] = ()

    def narrowed(self) -> CompileConfig:
        """Without what cannot change the result, so that unlike devices share one compilation where they can."""
        if self.options.quantize or self.options.prefer_int8:
            return self
        return replace(self, target=replace(self.target, machine=None, cpu_features=()))
