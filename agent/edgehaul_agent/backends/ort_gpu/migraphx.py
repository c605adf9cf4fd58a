"""The `migraphx` back end, for AMD GPUs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Optional

from edgehaul_agent.backends.ort_gpu.drivers import AMD
from edgehaul_agent.backends.ort_gpu.provider import Chain, Provider
from edgehaul_core.errors import BackendError, UnsupportedModelError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.runtimes.ort_kernels import RUNTIME, VERSION

_NAME = "MIGraphXExecutionProvider"
_PACKAGE = "onnxruntime-migraphx"


def _chain(index: int, run: RunOptions, cache: Optional[Path]) -> Chain:
    if run.tuner in ("rapid", "normal"):
        raise UnsupportedModelError(f"MIGraphX has no {run.tuner} tuner", hint="Use none or exhaustive.")
    if index and VERSION < (1, 17):  # It would ignore the index, and compute on the first GPU.
        raise BackendError(
            f"device_index {index} needs ONNX Runtime 1.17 with MIGraphX, and the device has {RUNTIME}",
            hint=f"Upgrade {_PACKAGE}, or use device_index 0.",
        )
    switches = {"migraphx_fp16_enable": bool(run.fp16)}
    if VERSION >= (1, 20):
        switches["migraphx_exhaustive_tune"] = run.tuner == "exhaustive"
    elif run.tuner == "exhaustive":
        raise UnsupportedModelError(
            f"--tuner exhaustive needs ONNX Runtime 1.20 with MIGraphX, and the device has {RUNTIME}",
            hint=f"Upgrade {_PACKAGE}, or leave --tuner out.",
        )
    options = {"device_id": str(index)}
    for name, is_on in switches.items():
        # Before 1.23 an option must be "True" or "False", and most builds then obey only the variable. Where both
        # count, the variable wins, so one that the agent inherited must not stay.
        options[name] = str(is_on)
        os.environ[f"ORT_{name.upper()}"] = str(int(is_on))
    if cache and VERSION >= (1, 23):
        options["migraphx_model_cache_dir"] = str(cache)
    return [(_NAME, options)]


_PROVIDER = Provider("migraphx", _NAME, AMD, _PACKAGE, ("fp16", "tuner"), _chain)
probe, self_test, set_device = _PROVIDER.probe, _PROVIDER.self_test, _PROVIDER.set_device
