"""Running a model under its runtime's tracer, or under its vendor's profiler."""

from __future__ import annotations

from edgehaul_agent.backends.protocol import HasProfiler, LoadedModel, TimesLayers
from edgehaul_agent.worker.control import Burst
from edgehaul_agent.worker.lifecycle import Loaded
from edgehaul_agent.worker.timing import time_burst
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.measurement import LayerTrace
from edgehaul_core.tensors import Tensors

_RUNS = 20
_SPAN_NS = 1_000_000_000


def trace(ready: Loaded, inputs: Tensors) -> LayerTrace:
    if not isinstance(ready.model, TimesLayers):
        instead = "; its vendor's profiler has" if isinstance(ready.model, HasProfiler) else ""
        backend, runtime = ready.capabilities.backend, ready.capabilities.runtime
        return LayerTrace(reason=f"the {backend} back end, on {runtime}, has no timing for each layer{instead}")
    ready.model.run(inputs)
    _repeat(ready.model, inputs)
    return ready.model.layers()


def run_profiled(ready: Loaded, inputs: Tensors) -> None:
    if not isinstance(ready.model, HasProfiler):
        raise UnsupportedModelError(
            f"the {ready.capabilities.backend} back end has no vendor's profiler", hint="Only ascend has one."
        )
    ready.model.run(inputs)
    _repeat(ready.model, inputs)
    ready.model.finish_profile()


def _repeat(model: LoadedModel, inputs: Tensors) -> None:
    time_burst(model, inputs, Burst(_RUNS, _SPAN_NS))
