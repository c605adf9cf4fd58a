"""What a pass returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class PassResult:
    """`detail` describes the changes for the compilation report. A pass that changed nothing returns `UNCHANGED`."""

    modified: bool
    detail: str = ""


UNCHANGED = PassResult(modified=False)


def changed(detail: str) -> PassResult:
    return PassResult(modified=True, detail=detail)


def counted(verb: str, counts: Mapping[str, int]) -> PassResult:
    """A result such as "folded 2 Add, 1 Mul", or `UNCHANGED` if every count is zero."""
    parts = [f"{count} {name}" for name, count in sorted(counts.items()) if count]
    return changed(f"{verb} {', '.join(parts)}") if parts else UNCHANGED
