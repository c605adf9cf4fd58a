"""Reads the table in which the runtime reports the time of each layer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from edgehaul_core.measurement import LayerTrace, TracedLayer

_COLUMNS = ("OpType", "Target", "Time(us)")


def trace_of(tables: Sequence[str]) -> LayerTrace:
    """Each layer's median over the runs, which have one table each."""
    runs = [list(_rows(table)) for table in tables]
    layers = tuple(replace(same[0], time_ns=int(median(each.time_ns for each in same))) for same in zip(*runs))
    return LayerTrace(layers, "" if layers else "librknnrt gave no table of layers that Edgehaul can read")


def _rows(table: str) -> Iterator[TracedLayer]:
    """The columns vary between releases. Those after the time may be blank, as may a layer's name."""
    positions: list[int] = []
    for line in table.splitlines():
        words = re.sub(r"(DDR|NPU|Total) Cycles", r"\1", line).split()
        if set(_COLUMNS) <= set(words):
            positions = [words.index(name) for name in _COLUMNS]
        elif positions and len(words) > max(positions) and words[0].isdecimal():
            op, unit, time_us = (words[position] for position in positions)
            if time_us.isdecimal():
                named = re.search(r"\s\w+:(\S.*?)\s*$", line)
                name, nodes = (named[1], (named[1],)) if named else (f"{op}#{words[0]}", ())
                yield TracedLayer(name, op, int(time_us) * 1000, unit, nodes)
        elif "Ranking" in words:  # A summary by type of operator follows.
            return
