"""The `migraphx` back end, for AMD GPUs."""

from __future__ import annotations

from pathlib import Path
from typing import Optional

from edgehaul_agent.backends.ort_gpu.drivers import AMD
from edgehaul_agent.backends.ort_gpu.provider import Chain, Provider
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.runtimes.ort_kernels import VERSION

_NAME = "MIGraphXExecutionProvider"


def _chain(index: int, run: RunOptions, cache: Optional[Path]) -> Chain:
    options = {"device_id": str(index), "migraphx_fp16_enable": "1" if run.fp16 else "0"}
    if run.tuner in ("rapid", "normal"):
        raise UnsupportedModelError(f"MIGraphX has no {run.tuner} tuner", hint="Use none or exhaustive.")
    if run.tuner == "exhaustive":
        options["migraphx_exhaustive_tune"] = "1"
    if cache and VERSION >= (1, 23):
        options["migraphx_model_cache_dir"] = str(cache)
    return [(_NAME, options)]


_PROVIDER = Provider("migraphx", _NAME, AMD, "onnxruntime-migraphx", ("fp16", "tuner"), _chain)
probe, self_test, set_device = _PROVIDER.probe, _PROVIDER.self_test, _PROVIDER.set_device
