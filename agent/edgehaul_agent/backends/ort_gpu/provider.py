"""One of ONNX Runtime's GPU providers as a back end. The runtime would fall back to the CPU with only a log line."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Optional, Union

import onnxruntime as ort

from edgehaul_agent.backends.ort_gpu.drivers import Driver, Gpu
from edgehaul_agent.backends.ort_tracer import Tracer
from edgehaul_agent.backends.protocol import LoadInputs, Signature
from edgehaul_agent.backends.runtime_cache import runtime_cache
from edgehaul_core.errors import BackendError, EdgehaulError, InvalidInputError, UnsupportedModelError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.measurement import LayerTrace
from edgehaul_core.messages import Capabilities, DeviceSettings
from edgehaul_core.runtimes import ort_limits
from edgehaul_core.runtimes.ort_kernels import RUNTIME
from edgehaul_core.runtimes.ort_session import OrtSession, session_options
from edgehaul_core.tensors import Array, Tensors

Chain = list[tuple[str, dict[str, str]]]
"""Providers with their options, in order of preference."""

CPU = "CPUExecutionProvider"
_ENGINE_BUILDERS = ("TensorrtExecutionProvider", "MIGraphXExecutionProvider")
_VERBOSE = 0
_PLACED = re.compile(r"placed on \[(\w+)\]\. Number of nodes: (\d+)")
_MISSING_LIBRARY = re.compile(r"with error: (.*)")
_GPU_FAULT = re.compile(
    r"(CUDA|CUDNN|CUBLAS|HIP|MIOPEN) (failure|error)|cudaError|hipError|device-side assert|illegal memory access"
    r"|execution context enqueue failed",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Provider:
    """`chain` takes the GPU's index, the run options and a cache folder, if any. `package` is the build to install."""

    backend: str
    name: str
    driver: Driver
    package: str
    run_options: tuple[str, ...]
    chain: Callable[[int, RunOptions, Optional[Path]], Chain]

    @property
    def is_built_in(self) -> bool:
        return self.name in ort.get_available_providers()

    def probe(self, settings: DeviceSettings) -> Capabilities:
        gpu = self.driver.gpu(settings.device_index)
        if not self.is_built_in:
            raise BackendError(
                f"the device's {RUNTIME} was built without the {self.name}",
                hint=f"Install {self.package} for the device's Python, then run `deploy agent install`.",
            )
        return Capabilities(
            self.backend,
            ("onnx",),
            RUNTIME,
            max_ir_version=ort_limits.max_ir_version(),
            max_opsets=ort_limits.max_opsets(),
            run_options=("threads", "concurrency", *self.run_options),
            accelerator=gpu.name,
        )

    def self_test(self, settings: DeviceSettings) -> None:
        self.session(ort_limits.trial_model(), settings.device_index, RunOptions(), None)

    def set_device(self, settings: DeviceSettings) -> GpuDevice:
        return GpuDevice(self, settings.device_index, self.driver.gpu(settings.device_index))

    def session(
        self,
        model: Union[Path, bytes],
        index: int,
        run: RunOptions,
        cache: Optional[Path],
        tracer: Optional[Tracer] = None,
    ) -> tuple[OrtSession, dict[str, int]]:
        """A session that has this provider, and how many nodes each provider took."""
        options = session_options()
        options.intra_op_num_threads = run.threads or 0
        if tracer:
            tracer.configure(options)
        # Only the log says where nodes went, and why a provider is missing.
        options.log_severity_level = _VERBOSE
        chain, failure = [*self.chain(index, run, cache), (CPU, {})], None
        with _captured_log() as log:
            try:
                session = OrtSession(model, options, chain)
            except EdgehaulError as error:
                failure = error
        if failure is None and self.name in session.native.get_providers():
            return session, {provider: int(count) for provider, count in _PLACED.findall(log[0])}
        if missing := _MISSING_LIBRARY.search(log[0]):
            raise BackendError(
                f"the {self.name} cannot start: {missing[1].strip()}",
                hint=f"Install the libraries that {RUNTIME} was built for, where the agent's loader finds them.",
            )
        raise failure or BackendError(
            f"{RUNTIME} dropped the {self.name}, and would have run on the CPU",
            hint=f"Check that {self.package} suits this GPU and its driver.",
        )


@dataclass(frozen=True)
class GpuDevice:
    provider: Provider
    index: int
    gpu: Gpu

    def load(self, files: LoadInputs, options: RunOptions) -> GpuModel:
        provider, gpu = self.provider, self.gpu
        # The runtime names an engine by the graph alone, and would reuse it for other weights or another precision.
        tuning = repr((options.fp16, options.fast_math, options.tuner))
        facts = (provider.name, RUNTIME, gpu.name, gpu.driver, files.digest, tuning)
        cache = runtime_cache(files.cache, *facts)
        tracer = Tracer(files, builds_engines=provider.name in _ENGINE_BUILDERS)
        was_cached = any(cache.iterdir())
        try:
            session, placed = provider.session(files.path, self.index, options, cache, tracer)
        except BackendError:
            if not was_cached:
                raise
            # TensorRT or MIGraphX may have been upgraded under an unchanged ONNX Runtime.
            cache = runtime_cache(files.cache, *facts, fresh=True)
            session, placed = provider.session(files.path, self.index, options, cache, tracer)
        if set(placed) == {CPU}:
            raise UnsupportedModelError(
                f"the {provider.name} took none of the model's nodes, so all would run on the CPU",
                hint="Push it with --backend cpu.",
            )
        # An engine counts as one node, however many it replaces.
        total = max(sum(placed.values()), getattr(files.header, "node_count", 0))
        share = placed.get(CPU, 0) / total if placed else None
        used = " and ".join(name for name in session.native.get_providers() if name != CPU and name in placed)
        return GpuModel(session, f"{used or provider.name} of {RUNTIME} on {gpu.name} ({gpu.driver})", share, tracer)

    def reset(self) -> None:
        """The context goes with the worker. Resetting the GPU itself would end other processes' work."""


class GpuModel:
    def __init__(self, session: OrtSession, provider: str, cpu_node_share: Optional[float], tracer: Tracer) -> None:
        self._session = session
        self._tracer = tracer
        note = "the runtime did not say which nodes it left on the CPU" if cpu_node_share is None else ""
        self._signature = Signature(
            session.inputs,
            session.outputs,
            provider,
            note,
            cpu_node_share=cpu_node_share,
            builds_on_first_run=True,
            thread_safe=True,
        )

    def describe(self) -> Signature:
        return self._signature

    def run(self, inputs: Tensors) -> dict[str, Array]:
        try:
            return self._session.run(inputs)
        except InvalidInputError as error:
            if not _GPU_FAULT.search(error.message):
                raise
            # After such a fault every later call fails too, until the process ends.
            cause = error.message.partition(": ")[2]
            raise BackendError(f"the GPU's context failed, so its worker is replaced: {cause}") from error

    def layers(self) -> LayerTrace:
        return self._tracer.layers(self._session)

    def unload(self) -> None:
        del self._session


@contextmanager
def _captured_log() -> Iterator[list[str]]:
    """What native code writes to standard error meanwhile; it is the list's one item afterwards."""
    text: list[str] = []
    with tempfile.TemporaryFile() as file:
        original = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield text
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            text.append(file.read().decode(errors="replace"))
