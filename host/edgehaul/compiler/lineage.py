"""Maps each compiled node to the source nodes that it came from. Every compiled release includes this map."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgehaul_core.errors import EdgehaulError
from edgehaul_core.formats.onnx.graph import read_wiring
from edgehaul_core.node_mapping import origins
from edgehaul_core.serialization import from_data, to_data

LINEAGE_FILE = "lineage.json"
SCHEMA = 1


@dataclass(frozen=True)
class Lineage:
    """Source nodes by the label of a compiled node. If the lineage is `known`, an unlisted node maps to itself.

    `added` holds the helper nodes that the compiler inserted, such as those that quantize a value.
    """

    schema: int = SCHEMA
    known: bool = True
    nodes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    added: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def sources(self, labels: Sequence[str]) -> tuple[str, ...]:
        """Return the source nodes of a fused group. Added nodes, which neighbours share, count only if alone in it."""
        if not self.known:
            return ()
        own = [self.nodes.get(label, (label,)) for label in labels if label not in self.added]
        return tuple(dict.fromkeys(name for names in own or map(self.added.__getitem__, labels) for name in names))


def lineage_between(source: Path, compiled: Path) -> Lineage:
    """Derive the lineage. It is not `known` if a graph exceeds the limits of the header reader."""
    try:
        before, after = read_wiring(source), read_wiring(compiled)
    except EdgehaulError:
        return Lineage(known=False)
    lineage = Lineage()
    for node, origin in zip(after.nodes, origins(before, after), strict=True):
        if origin.added or origin.labels != (node.label,):
            (lineage.added if origin.added else lineage.nodes)[node.label] = origin.labels
    return lineage


def write_lineage(source: Path, compiled: Path, output: Path) -> None:
    output.write_text(json.dumps(to_data(lineage_between(source, compiled)), separators=(",", ":")))


def read_lineage(path: Path | None) -> Lineage:
    """Read a lineage file. With no file, each node maps to itself. A file of another schema is not `known`."""
    try:
        lineage = from_data(Lineage, json.loads(path.read_bytes())) if path else Lineage()
    except ValueError:
        return Lineage(known=False)
    return lineage if lineage.schema == SCHEMA else Lineage(known=False)
