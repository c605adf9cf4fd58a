"""The `ncnn` back end: Tencent's ncnn on the processor. The host converts ONNX to the files that it loads."""

from __future__ import annotations

import os
import sys

from edgehaul_agent.backends.ncnn.layer_times import LayerTimer
from edgehaul_agent.backends.protocol import LoadInputs, Signature
from edgehaul_agent.backends.threads import claim_cores, default_concurrency
from edgehaul_agent.sensors import cpu
from edgehaul_core.manifest import RunOptions
from edgehaul_core.measurement import LayerTrace
from edgehaul_core.messages import Capabilities, DeviceSettings
from edgehaul_core.runtimes.ncnn_session import RUNTIME, NcnnSession, physical_cores
from edgehaul_core.tensors import Array, Tensors

OPENS_NO_DRIVER = True

_FEATURES = {"fp16": {"asimdhp"}, "fast_math": {"bf16", "avx512_bf16"}}
"""With one of these features, the processor computes in the narrow type. Without, ncnn would only convert to it."""
_VNNI = frozenset(["avx512_vnni", "avx_vnni"])
"""These multiply 8-bit integers faster than Winograd's method can, which works on 16 bits."""


def probe(settings: DeviceSettings) -> Capabilities:
    # A 64-bit kernel lists its features to a 32-bit system too, whose ncnn has no kernels for them.
    features = cpu.features() if sys.maxsize > 2**32 else ()
    narrow = [option for option, wanted in _FEATURES.items() if wanted.intersection(features)]
    return Capabilities("ncnn", ("ncnn",), RUNTIME, run_options=("threads", "concurrency", *narrow))


def set_device(settings: DeviceSettings) -> NcnnDevice:
    return NcnnDevice()


class NcnnDevice:
    def load(self, files: LoadInputs, options: RunOptions) -> NcnnModel:
        # ncnn counts the machine's cores, of which a container or a service may have only some.
        cores = min(physical_cores(), len(os.sched_getaffinity(0)))
        # OpenMP gives each request a team of threads of its own, so requests that compute at once divide the cores.
        concurrency = options.concurrency or (default_concurrency(options) if options.threads else 1)
        claimed = claim_cores(options)
        threads = options.threads or max((claimed or cores) // concurrency, 1)
        storage = "bfloat16" if options.fast_math else "float16" if options.fp16 else "float32"
        int8_winograd = _VNNI.isdisjoint(cpu.features())
        session = NcnnSession(files.path, threads=threads, storage=storage, int8_winograd=int8_winograd)
        types = f"int8 and {storage}" if files.header.is_quantized() else storage
        provider = f"{RUNTIME} on the CPU, {types}, {threads} thread{'s' * (threads > 1)}"
        return NcnnModel(session, provider, concurrency, is_traced=files.trace_folder is not None)

    def reset(self) -> None:
        """A processor keeps no state beyond the session."""


class NcnnModel:
    def __init__(self, session: NcnnSession, provider: str, concurrency: int, *, is_traced: bool) -> None:
        self._session, self._provider, self._concurrency = session, provider, concurrency
        self._timer = LayerTimer(session) if is_traced else None

    def describe(self) -> Signature:
        free = self._session.interface.free_sizes
        note = f"free sizes must be {free}" if free and free.smallest > 1 else ""
        return Signature(
            self._session.inputs,
            self._session.outputs,
            self._provider,
            note,
            thread_safe=True,
            concurrency=self._concurrency,
        )

    def run(self, inputs: Tensors) -> dict[str, Array]:
        return self._timer.run(inputs) if self._timer else self._session.run(inputs)

    def layers(self) -> LayerTrace:
        assert self._timer is not None
        return self._timer.trace()

    def unload(self) -> None:
        self._session.close()
