"""Puts `edgehaul_client` where the applications on the device can import it."""

from __future__ import annotations

import site
from contextlib import suppress
from pathlib import Path

from edgehaul_core.endpoint import CLIENT_FILE

FOLDER = "client"
"""In the installation. It holds only the client, so that it can be put on any Python's path."""


def link_client(root: Path) -> None:
    """Link to the current version's client, from `FOLDER` and from the user's site-packages. No file is replaced."""
    for folder in (root / FOLDER, Path(site.getusersitepackages())):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / CLIENT_FILE).symlink_to(root / "current" / "code" / CLIENT_FILE)


def unlink_client(root: Path) -> None:
    """Remove the link from site-packages, with its compiled form and any folders that are then empty."""
    link = Path(site.getusersitepackages(), CLIENT_FILE)
    with suppress(OSError):
        if root in link.readlink().parents:
            link.unlink()
            for compiled in link.parent.glob(f"__pycache__/{link.stem}.*.pyc"):
                compiled.unlink()
            with suppress(OSError):
                (link.parent / "__pycache__").rmdir()
            for folder in link.parents:
                folder.rmdir()
