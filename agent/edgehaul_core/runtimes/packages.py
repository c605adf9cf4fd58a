"""How a back end's runtime gets onto a device."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

EXTRAS = {"litert": "ai-edge-litert>=1.2", "opencl": "tinygrad>=0.14,<0.15"}
"""What each extra installs. Hints name that, as the name `edgehaul` on a package index is not this project's."""

VENDOR_BUILDS = {
    "cuda": "NVIDIA's build of ONNX Runtime (onnxruntime-gpu; on a Jetson, the wheel for its JetPack)",
    "tensorrt": "NVIDIA's build of ONNX Runtime (onnxruntime-gpu; on a Jetson, the wheel for its JetPack)",
    "migraphx": "AMD's build of ONNX Runtime (onnxruntime-migraphx, for the device's ROCm)",
}


def install_hint(backend: str) -> str:
    """The cure for a missing runtime, in the very installation that calls this."""
    if backend == "ascend":
        return "Install Huawei's CANN toolkit, or its runtime nnrt, on the device."
    installed = _was_installed_from_a_host()
    if backend in ("tensorrt", "migraphx"):
        after = ", and run `deploy agent install`" if installed else ", in place of onnxruntime"
        return f"Install {VENDOR_BUILDS[backend]} in the agent's Python{after}."
    if installed:
        return f"Run `deploy agent install --backend {backend}` for this device."
    extra = "opencl" if backend == "cuda" else backend
    command = shlex.join([sys.executable, "-m", "pip", "install", EXTRAS.get(extra, "onnxruntime")])
    if extra not in EXTRAS:
        return f"Run `{command}`."
    other = f" Or install {VENDOR_BUILDS[backend]}." if backend in VENDOR_BUILDS else ""
    return f"Add Edgehaul's `{extra}` extra on this host: `{command}`.{other}"


def _was_installed_from_a_host() -> bool:
    return (Path(__file__).parents[3] / "libraries" / "ID").is_file()
