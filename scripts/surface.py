"""Records what is new in the public surface, in tests/compatibility/snapshot. See docs/compatibility.md."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from compatibility.surface.facts import record, recorded
from compatibility.surface.parts import PARTS
from support.board import stop_agents


def facts_of(part: str) -> set[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (devices := folder / "home" / "devices").mkdir(parents=True)
        os.environ.update(EDGEHAUL_HOME=str(devices.parent), EDGEHAUL_DEVICES=str(devices), DOCKER_CONFIG=name)
        try:
            return PARTS[part](folder)
        finally:
            stop_agents(devices.parent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument(
        "--allow-breaks", action="store_true", help="also drop facts; for a break that CHANGELOG.md explains"
    )
    arguments, refused = parser.parse_args(), False
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    for part in arguments.parts or PARTS:
        before, now = recorded(part), facts_of(part)
        breaks = record(part, now, allow_breaks=arguments.allow_breaks)
        print(f"{part}: {len(now - before)} new, {len(breaks)} broken", *breaks, sep="\n  ")
        refused |= bool(breaks) and not arguments.allow_breaks
    if refused:
        sys.exit("A part with broken facts was not written. Undo the break, or see docs/compatibility.md.")


if __name__ == "__main__":
    main()
