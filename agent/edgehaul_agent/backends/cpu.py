"""The `cpu` back end: ONNX Runtime, which optimizes for this very processor as it loads."""

from __future__ import annotations

from typing import Optional

from edgehaul_agent.backends.ort_tracer import Tracer
from edgehaul_agent.backends.protocol import LoadInputs, Signature
from edgehaul_agent.backends.threads import claim_cores, crowded_at, default_concurrency
from edgehaul_agent.sensors import cpu
from edgehaul_core.manifest import RunOptions
from edgehaul_core.measurement import LayerTrace
from edgehaul_core.messages import Capabilities, DeviceSettings, Kernel
from edgehaul_core.runtimes import ort_limits
from edgehaul_core.runtimes.ort_kernels import RUNTIME, VERSION, ort_kernels
from edgehaul_core.runtimes.ort_session import OrtSession, session_options
from edgehaul_core.tensors import Array, Tensors

OPENS_NO_DRIVER = True


def probe(settings: DeviceSettings) -> Capabilities:
    return Capabilities(
        "cpu",
        ("onnx", "ort"),
        RUNTIME,
        max_ir_version=ort_limits.max_ir_version(),
        max_opsets=ort_limits.max_opsets(),
        max_ort_format_version=ort_limits.max_ort_format_version(),
        run_options=("threads", "concurrency", *(["fast_math"] if _has_fast_math() else [])),
    )


def _has_fast_math() -> bool:
    """The runtime multiplies in bfloat16 only on ARM cores that have it."""
    return VERSION >= (1, 17) and "bf16" in cpu.features()


def kernels(settings: DeviceSettings) -> tuple[Kernel, ...]:
    return ort_kernels()


def set_device(settings: DeviceSettings) -> CpuDevice:
    return CpuDevice()


class CpuDevice:
    def load(self, files: LoadInputs, options: RunOptions) -> CpuModel:
        settings = session_options()
        settings.intra_op_num_threads = claim_cores(options) or 0
        if options.fast_math:
            settings.add_session_config_entry("mlas.enable_gemm_fastmath_arm64_bfloat16", "1")
        tracer = Tracer(files)
        tracer.configure(settings)
        weight_bytes = sum(path.stat().st_size for path in (files.path, *files.header.side_files(files.path).values()))
        crowd = None if files.trace_folder else crowded_at(options, weight_bytes)
        return CpuModel(OrtSession(files.path, settings), tracer, default_concurrency(options), crowd)

    def reset(self) -> None:
        """A processor keeps no state beyond the session."""


class CpuModel:
    def __init__(self, session: OrtSession, tracer: Tracer, concurrency: int, crowd: Optional[int]) -> None:
        self._concurrency, self._crowded_at = concurrency, crowd
        self._session = session
        self._tracer = tracer

    def describe(self) -> Signature:
        provider = self._session.native.get_providers()[0]
        return Signature(
            self._session.inputs,
            self._session.outputs,
            f"{provider} of {RUNTIME}",
            thread_safe=True,
            concurrency=self._concurrency,
            crowded_at=self._crowded_at,
        )

    def run(self, inputs: Tensors) -> dict[str, Array]:
        return self._session.run(inputs)

    def layers(self) -> LayerTrace:
        return self._tracer.layers(self._session)

    def unload(self) -> None:
        del self._session
