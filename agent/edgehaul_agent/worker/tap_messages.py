"""What a worker's tap sends to the agent, and the switches by which the agent steers it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Optional

from edgehaul_agent.worker.input_summary import InputSummary
from edgehaul_agent.worker.shared_memory import SharedWords
from edgehaul_core.tensors import Tensors

STARTED, ANSWERED, FAILED = "started", "answered", "failed"
MAX_COPIED_BYTES = 32 * 2**20
"""Of one request's inputs and outputs. A larger request is reported without its tensors."""
EAGER, BEFORE_RUNS = range(2)


@dataclass(frozen=True, eq=False)
class LiveRequest:
    """A copy of a live request. `inputs` is None if they were malformed, or `too_large` to copy.

    `nan_outputs` names the outputs that held NaN, and `wanted` the outputs that the caller asked for by name.
    """

    kind: str
    inputs: Optional[Tensors]
    outputs: Tensors = field(default_factory=dict)
    error: str = ""
    nan_outputs: tuple[str, ...] = ()
    wanted: tuple[str, ...] = ()
    too_large: bool = False
    compute_ns: int = 0
    channel: int = 0
    lane: int = 0
    summaries: dict[str, InputSummary] = field(default_factory=dict)
    checksums: tuple[int, ...] = ()
    received_s: float = 0.0

    @property
    def form(self) -> Hashable:
        """The names, types and shapes of its inputs."""
        return frozenset((name, array.dtype.str, array.shape) for name, array in (self.inputs or {}).items())

    @property
    def size_bytes(self) -> int:
        return size_of(self.inputs or {}) + size_of(self.outputs)


def size_of(tensors: Tensors) -> int:
    return sum(each.nbytes + (sum(map(len, each.flat)) if each.dtype.kind == "O" else 0) for each in tensors.values())


class TapControls(SharedWords):
    """The agent's switches for the workers of one release."""

    def __init__(self, descriptor: Optional[int] = None) -> None:
        super().__init__(2, descriptor)

    def set_eager(self, eager: bool) -> None:
        """Copy ten times as many answered requests."""
        self.words[EAGER] = eager

    def set_before_runs(self, before_runs: bool) -> None:
        """Copy every request before it runs, so that the agent has the one that ends the worker."""
        self.words[BEFORE_RUNS] = before_runs
