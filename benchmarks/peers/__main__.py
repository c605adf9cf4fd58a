"""Measures the chosen parts, prints their tables, and writes each between its markers in the docs.

A part is a module of this package with `measure() -> list[Row]`. Its page is performance.md, unless it names
another as `PAGE`. The exit code is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import datetime
import importlib
import os
import platform
import re
from pathlib import Path

from peers.rounds import Row

PARTS = (
    "transfer",
    "bytes",
    "scale",
    "serving",
    "throughput",
    "live",
    "pictures",
    "pytorch",
    "quantizing",
    "startup",
    "check",
    "backends",
)
DOCS = Path(__file__).resolve().parents[2] / "docs"
HEADINGS = ("Work", "Beside", "Edgehaul", "Peer", "Ratio (min-max)", "Target", "Met", "Note")
VERDICTS = {True: "yes", False: "**no**", None: ""}


def table(rows: list[Row]) -> str:
    cells = [(r.work, r.beside, r.ours, r.theirs, r.ratio, r.target, VERDICTS[r.met], r.note) for r in rows]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in [HEADINGS, *cells]]
    return "\n".join([lines[0], "|---" * len(HEADINGS) + "|", *lines[1:]])


def setting() -> str:
    model = re.search(r"^(?:model name|Model)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"Python {platform.python_version()}, load average {os.getloadavg()[0]:.1f} at the start, "
        f"{datetime.date.today()}."
    )


def record(path: Path, part: str, text: str) -> None:
    opening, closing = f"<!-- {part} -->\n", f"<!-- /{part} -->\n"
    page = path.read_text()
    start, end = page.index(opening) + len(opening), page.index(closing)
    path.write_text(f"{page[:start]}{text}\n{page[end:]}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m peers", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--no-write", action="store_true", help="leave the docs as they are")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.parts) - set(PARTS)):
        parser.error(f"no part is named {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    missed = False
    for part in arguments.parts or PARTS:
        machine = setting()
        module = importlib.import_module(f"peers.{part}")
        rows = module.measure()
        text = f"{table(rows)}\n\n{machine}"
        print(f"## {part}\n\n{text}\n", flush=True)
        if not arguments.no_write:
            record(DOCS / getattr(module, "PAGE", "performance.md"), part, text)
        missed |= any(row.met is False for row in rows)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
