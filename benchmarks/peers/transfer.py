"""The first transfer of MiniLM, beside scp and rsync. All send the same file, which is not compiled."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from peers import models
from peers.links import RSYNC, SCP, Link, bench
from peers.pushing import whole_push
from peers.rounds import Row, interleave

SLOW_ROUNDS, LOOPBACK_ROUNDS = 3, 7
_TOOLS = {"scp": SCP, "rsync -z": RSYNC}
_FIRST = "first transfer of MiniLM (90 MB)"


def measure() -> list[Row]:
    model = models.published("minilm")
    near = _race(model, Link("100mbit"), ["direct", "ssh"], ["scp", "rsync -z"], SLOW_ROUNDS)
    far = _race(model, Link("100mbit", round_trip_s=0.2), ["direct"], ["scp"], SLOW_ROUNDS)
    loopback = _race(model, Link(), ["direct"], ["scp"], LOOPBACK_ROUNDS)
    faster = min(_TOOLS, key=lambda tool: statistics.median(near[tool]))
    return [
        _row(f"{_FIRST}, 100 Mbit/s, direct", near, "direct", faster, 0.87, " (the faster of scp and rsync)"),
        _row("the same through SSH", near, "ssh", "scp", 0.92),
        _row("the same, direct, with a 200 ms round trip", far, "direct", "scp", 0.65),
        _row("the same, direct, on loopback", loopback, "direct", "scp", 0.75),
    ]


def _race(model: Path, link: Link, transports: Sequence[str], tools: Sequence[str], rounds: int) -> dict[str, list]:
    with bench(link) as both:
        ours = {transport: partial(both.first_push, model, transport) for transport in transports}
        return interleave(ours | {tool: partial(both.copy, _TOOLS[tool], model) for tool in tools}, rounds)


def _row(work: str, results: Mapping[str, list], transport: str, tool: str, at_most: float, why: str = "") -> Row:
    ours = [timing.transfer_s for timing in results[transport]]
    note = whole_push(results[transport])
    return Row.compared(work, f"`{tool}`{why}", ours, results[tool], unit="s", at_most=at_most, note=note)
