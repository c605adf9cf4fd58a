"""Times each layer by asking for the blobs one after another, since ncnn's wheels have no tracer."""

from __future__ import annotations

import statistics
import time
from typing import Any

from edgehaul_core.measurement import LayerTrace, TracedLayer
from edgehaul_core.runtimes.ncnn_session import NcnnSession
from edgehaul_core.tensors import Array, Tensors

_COMPUTE_NOTHING = ("Input", "MemoryData", "Split")


class LayerTimer:
    def __init__(self, session: NcnnSession) -> None:
        self._session = session
        self._layers = [layer for layer in session.layers if layer.outputs and layer.type not in _COMPUTE_NOTHING]
        self._runs_ns: list[list[int]] = []

    def run(self, inputs: Tensors) -> dict[str, Array]:
        self._runs_ns.append([0] * len(self._layers))
        return self._session.run(inputs, self._walk)

    def trace(self) -> LayerTrace:
        """Medians, without the first run, which allocates the blobs."""
        nodes, runs_ns = self._session.interface.nodes, self._runs_ns[1:] or self._runs_ns
        return LayerTrace(
            tuple(
                TracedLayer(
                    layer.name,
                    layer.type,
                    round(statistics.median(times_ns)),
                    "CPU",
                    (nodes[layer.name],) if layer.name in nodes else (),
                )
                for layer, times_ns in zip(self._layers, zip(*runs_ns))
            )
        )

    def _walk(self, extractor: Any) -> None:
        times_ns = self._runs_ns[-1]
        for index, layer in enumerate(self._layers):
            started_ns = time.perf_counter_ns()
            self._session.compute(extractor, layer.outputs[0])
            times_ns[index] += time.perf_counter_ns() - started_ns
