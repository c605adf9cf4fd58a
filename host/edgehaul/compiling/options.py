"""What the user may ask of the compiler."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class CompileOptions:
    """`max_fold_growth_bytes` is how much folding one node may add to the model."""

    max_fold_growth_bytes: int = 1024
