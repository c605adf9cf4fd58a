"""The `ncnn` back end: Tencent's ncnn on the processor. The host converts ONNX to the `.ncnn` files that it loads.

It does not offer `concurrency`, because ncnn's binding holds Python's lock while a model computes.
"""

from __future__ import annotations

import os
import sys

from edgehaul_agent.backends.ncnn.layer_times import LayerTimer
from edgehaul_agent.backends.protocol import LoadInputs, Signature
from edgehaul_agent.backends.threads import claim_cores
from edgehaul_agent.sensors import cpu
from edgehaul_core.manifest import RunOptions
from edgehaul_core.measurement import LayerTrace
from edgehaul_core.messages import Capabilities, DeviceSettings
from edgehaul_core.runtimes.ncnn_session import RUNTIME, NcnnSession, physical_cores
from edgehaul_core.tensors import Array, Tensors

OPENS_NO_DRIVER = True

_FEATURES = {"fp16": {"asimdhp"}, "fast_math": {"bf16", "avx512_bf16"}}
"""With one of these features, the processor computes in the narrow type. Without, ncnn would only convert to it."""


def probe(settings: DeviceSettings) -> Capabilities:
    # A 64-bit kernel lists its features to a 32-bit system too, whose ncnn has no kernels for them.
    features = cpu.features() if sys.maxsize > 2**32 else ()
    narrow = [option for option, wanted in _FEATURES.items() if wanted.intersection(features)]
    return Capabilities("ncnn", ("ncnn",), RUNTIME, run_options=("threads", *narrow))


def set_device(settings: DeviceSettings) -> NcnnDevice:
    return NcnnDevice()


class NcnnDevice:
    def load(self, files: LoadInputs, options: RunOptions) -> NcnnModel:
        # ncnn counts the machine's cores, of which a container or a service may have only some.
        threads = claim_cores(options) or min(physical_cores(), len(os.sched_getaffinity(0)))
        storage = "bfloat16" if options.fast_math else "float16" if options.fp16 else "float32"
        session = NcnnSession(files.path, threads=threads, storage=storage)
        types = f"int8 and {storage}" if files.header.is_quantized() else storage
        provider = f"{RUNTIME} on the CPU, {types}, {threads} thread{'s' * (threads > 1)}"
        return NcnnModel(session, provider, is_traced=files.trace_folder is not None)

    def reset(self) -> None:
        """A processor keeps no state beyond the session."""


class NcnnModel:
    def __init__(self, session: NcnnSession, provider: str, *, is_traced: bool) -> None:
        self._session, self._provider = session, provider
        self._timer = LayerTimer(session) if is_traced else None

    def describe(self) -> Signature:
        free = self._session.interface.free_sizes
        note = f"free sizes must be {free}" if free and free.smallest > 1 else ""
        return Signature(self._session.inputs, self._session.outputs, self._provider, note)

    def run(self, inputs: Tensors) -> dict[str, Array]:
        return self._timer.run(inputs) if self._timer else self._session.run(inputs)

    def layers(self) -> LayerTrace:
        assert self._timer is not None
        return self._timer.trace()

    def unload(self) -> None:
        self._session.close()
