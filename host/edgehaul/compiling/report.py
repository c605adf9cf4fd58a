"""What a compilation did. `dataclasses.asdict` makes it JSON."""

from __future__ import annotations

from dataclasses import dataclass

from edgehaul_core.comparison import OutputComparison


@dataclass(frozen=True)
class PassReport:
    name: str
    changed: bool
    detail: str


@dataclass(frozen=True)
class CompileReport:
    """Node counts include subgraphs and leave out Constant nodes. Sizes include external data.

    `comparison` holds each output's worst sample. `skip_reason` is set when the result was not shown to match
    the reference: nothing could be compared, or a quantized model missed its budget on generated samples.
    """

    output: str
    data_file: str | None
    nodes_before: int
    nodes_after: int
    size_before_bytes: int
    size_after_bytes: int
    passes: tuple[PassReport, ...]
    comparison: tuple[OutputComparison, ...]
    skip_reason: str
    tools: dict[str, str]
