"""One of OpenVINO's devices, and how a release's run options configure it."""

from __future__ import annotations

import os
from functools import cache
from typing import Any, Optional

from edgehaul_agent.backends.openvino.guards import add_guards
from edgehaul_agent.backends.openvino.model import OpenVinoModel
from edgehaul_agent.backends.openvino.runtime import RUNTIME, load_error, ov
from edgehaul_agent.backends.protocol import LoadInputs, Signature
from edgehaul_agent.backends.runtime_cache import runtime_cache
from edgehaul_agent.backends.threads import claim_cores, crowded_at, default_concurrency
from edgehaul_agent.permissions import join_group_hint
from edgehaul_core.errors import BackendError, UnsupportedModelError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import Capabilities
from edgehaul_core.tensors import NUMERIC_DTYPES

_CPU, _NPU = "CPU", "NPU"
_DRIVERS = (
    "A GPU needs Intel's OpenCL driver (intel-opencl-icd), and an NPU its own. The agent's user must be able to open "
    "/dev/dri/renderD* or /dev/accel/accel*, usually through the group `render`. " + join_group_hint("render")
)


@cache
def _core() -> Any:
    return ov.Core()


def _device_at(index: int) -> str:
    """The processor is device 0. Listing the others opens their drivers, so that is done only if one is wanted."""
    names = [_CPU, *sorted(name for name in (_core().available_devices if index else ()) if name != _CPU)]
    if index >= len(names):
        found = ", ".join(f"{number} ({name})" for number, name in enumerate(names))
        raise BackendError(f"{RUNTIME} has no device {index}, only {found}", hint=_DRIVERS)
    return names[index]


class OpenVinoDevice:
    def __init__(self, index: int) -> None:
        self._name = _device_at(index)
        try:
            self._label = str(_core().get_property(self._name, "FULL_DEVICE_NAME")).strip()
            self._types = _core().get_property(self._name, "OPTIMIZATION_CAPABILITIES")
        except RuntimeError as error:
            raise load_error(error, reading=False) from error

    def capabilities(self) -> Capabilities:
        on_cpu = self._name == _CPU
        offered = {"threads": on_cpu, "concurrency": True, "fp16": "FP16" in self._types}
        offered["fast_math"] = on_cpu and "BF16" in self._types
        run_options = tuple(name for name, has in offered.items() if has)
        return Capabilities(
            "openvino", ("onnx",), RUNTIME, run_options=run_options, accelerator=None if on_cpu else self._label
        )

    def load(self, files: LoadInputs, options: RunOptions) -> OpenVinoModel:
        header = files.header
        for spec in (*header.inputs, *header.outputs):
            if spec.dtype not in NUMERIC_DTYPES or spec.dtype == "float64":  # It would compute that in float32.
                message = f"the openvino back end does not carry {spec.name!r}, which is {spec.dtype}"
                raise UnsupportedModelError(message, hint="Use the cpu back end.")
        config, concurrency, crowd = self._precision(options), options.concurrency or 1, None
        if self._name == _CPU:
            weight_bytes = sum(path.stat().st_size for path in (files.path, *header.side_files(files.path).values()))
            crowd = None if files.trace_folder else crowded_at(options, weight_bytes)
            threading, concurrency = _threading(options, crowd)
            config |= threading
        else:
            cache_folder = runtime_cache(files.cache, RUNTIME, self._label, files.digest, repr(config))
            hint = "THROUGHPUT" if concurrency > 1 else "LATENCY"
            config |= {"CACHE_DIR": str(cache_folder), "PERFORMANCE_HINT": hint}
        try:
            model = _core().read_model(str(files.path))
            faults = add_guards(model)
        except RuntimeError as error:
            raise load_error(error, reading=True) from error
        try:
            compiled = _core().compile_model(model, self._name, config | {"PERF_COUNT": bool(files.trace_folder)})
        except RuntimeError as error:
            raise load_error(error, reading=False) from error
        provider = f"{RUNTIME} on the {self._name} ({self._label}), in {_type_of(options)[1]}"
        signature = Signature(
            header.inputs, header.outputs, provider, thread_safe=True, concurrency=concurrency, crowded_at=crowd
        )
        return OpenVinoModel(compiled, signature, files.path, self._name.partition(".")[0], faults)

    def reset(self) -> None:
        """Its contexts end with the compiled model."""

    def _precision(self, options: RunOptions) -> dict[str, Any]:
        """Left alone, OpenVINO computes in 16 bits wherever it can, and quantizes some activations."""
        if self._name.startswith(_NPU):
            if not options.fp16:
                raise UnsupportedModelError(f"{self._label} computes only in float16", hint="Allow that with --fp16.")
            return {}
        config = {"INFERENCE_PRECISION_HINT": _type_of(options)[0]}
        return config if options.fp16 or options.fast_math else config | {"EXECUTION_MODE_HINT": "ACCURACY"}


def _type_of(options: RunOptions) -> tuple[str, str]:
    return ("bf16", "bfloat16") if options.fast_math else ("f16", "float16") if options.fp16 else ("f32", "float32")


def _threading(options: RunOptions, crowd: Optional[int]) -> tuple[dict[str, Any], int]:
    """The configuration, and how many requests compute at once. Each stream has threads of its own, for one request."""
    threads, cores = claim_cores(options), len(os.sched_getaffinity(0))
    lanes = options.concurrency or (default_concurrency(options) if options.threads or crowd else 1)
    # Beside a second copy for a crowd, this one is for a request that has the cores to itself.
    streams = 1 if crowd and lanes >= crowd else min(lanes, max(cores // (options.threads or 1), 1))
    # Every worker would pin its threads to the same cores.
    config: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY", "NUM_STREAMS": str(streams), "ENABLE_CPU_PINNING": False}
    if options.threads:
        config |= {"INFERENCE_NUM_THREADS": options.threads * streams, "ENABLE_HYPER_THREADING": True}
    elif threads:
        config["INFERENCE_NUM_THREADS"] = threads
    return config, lanes
