"""The options of ONNX Runtime's two providers for NVIDIA GPUs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Optional

import onnxruntime as ort

from edgehaul_agent.backends.ort_gpu.drivers import NVIDIA
from edgehaul_agent.backends.ort_gpu.provider import Chain, Provider
from edgehaul_core.manifest import RunOptions
from edgehaul_core.runtimes.ort_kernels import VERSION

_CUDA = "CUDAExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_PACKAGE = "onnxruntime-gpu (NVIDIA's own build on a Jetson)"
_CONVOLUTION_SEARCH = {"none": "HEURISTIC", "rapid": "HEURISTIC", "normal": "EXHAUSTIVE", "exhaustive": "EXHAUSTIVE"}
_BUILDER_LEVELS = {"none": "0", "rapid": "2", "normal": "3", "exhaustive": "5"}


def _cuda_chain(index: int, run: RunOptions, cache: Optional[Path]) -> Chain:
    # TF32 keeps 10 bits, and is on by default. cuBLAS, cuDNN and TensorRT all obey this, once they load.
    if not run.fast_math:
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    if hasattr(ort, "preload_dlls"):  # Finds CUDA libraries that came from pip.
        ort.preload_dlls()
    options = {"device_id": str(index)}
    if VERSION >= (1, 18):
        options["use_tf32"] = "1" if run.fast_math else "0"
    if run.tuner:
        options["cudnn_conv_algo_search"] = _CONVOLUTION_SEARCH[run.tuner]
    return [(_CUDA, options)]


def _tensorrt_chain(index: int, run: RunOptions, cache: Optional[Path]) -> Chain:
    options = {"device_id": str(index), "trt_fp16_enable": str(bool(run.fp16))}
    if cache:
        options |= {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(cache)}
    if run.tuner:
        options["trt_builder_optimization_level"] = _BUILDER_LEVELS[run.tuner]
    return [(_TENSORRT, options), *_cuda_chain(index, run, cache)]


CUDA = Provider("cuda", _CUDA, NVIDIA, _PACKAGE, ("fast_math", "tuner"), _cuda_chain)
TENSORRT = Provider("tensorrt", _TENSORRT, NVIDIA, _PACKAGE, ("fp16", "fast_math", "tuner"), _tensorrt_chain)
