"""How a back end's runtime gets onto a device."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

from edgehaul_core.backend_specs import BACKENDS, BUILT_IN


def install_hint(backend: str) -> str:
    """How to get a missing runtime, in the very installation that calls this."""
    spec, installed = BACKENDS[backend], _was_installed_from_a_host()
    if spec.install_hint:
        return spec.install_hint
    if spec.vendor_build and not spec.libraries:
        after = ", and run `deploy agent install`" if installed else ", in place of onnxruntime"
        return f"Install {spec.vendor_build.description} in the agent's Python{after}."
    if backend not in BUILT_IN and not spec.libraries:
        return f"Check the plug-in that provides {spec.module}: its specification names no library to install."
    if installed:
        return f"Run `deploy agent install --backend {backend}` for this device."
    # The hint names the libraries, as the name `edgehaul` on a package index is not this project's.
    requirements = [library.requirement for library in spec.libraries] or ["onnxruntime"]
    command = shlex.join([sys.executable, "-m", "pip", "install", *requirements])
    extra = next((library.extra for library in spec.libraries if library.extra), None)
    hint = f"Add Edgehaul's `{extra}` extra on this host: `{command}`." if extra else f"Run `{command}`."
    return f"{hint} Or install {spec.vendor_build.description}." if spec.vendor_build else hint


def _was_installed_from_a_host() -> bool:
    return (Path(__file__).parents[3] / "libraries" / "ID").is_file()
