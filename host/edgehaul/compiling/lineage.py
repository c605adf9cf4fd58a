"""Which of the source's nodes each compiled node stands for."""

from __future__ import annotations

from pathlib import Path

LINEAGE_FILE = "lineage.json"


def write_lineage(source: Path, compiled: Path, output: Path) -> None:
    output.write_text("{}")
