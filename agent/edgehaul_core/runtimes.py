"""How a back end's runtime gets onto a device."""

from __future__ import annotations


def install_hint(backend: str) -> str:
    return f"Run `deploy agent install --backend {backend}` for this device."
