"""One context of the runtime, which holds a model and computes one request at a time."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Optional, cast

from edgehaul_agent.backends.protocol import LoadInputs, Signature
from edgehaul_agent.backends.rknn import api
from edgehaul_agent.backends.rknn.cores import ANY_IDLE_CORE, describe_mask
from edgehaul_agent.backends.rknn.layers import trace_of
from edgehaul_agent.backends.rknn.library import RknnLibrary
from edgehaul_agent.backends.rknn.tensors import RuntimeTensor, match_tensors
from edgehaul_agent.backends.split_timer import run_in_steps
from edgehaul_core.formats import RknnHeader
from edgehaul_core.measurement import LayerTrace
from edgehaul_core.tensors import Array, Tensors, TensorSpec


class RknnModel:
    """A model with an `original` shares its weights, and must be unloaded before it."""

    def __init__(
        self, library: RknnLibrary, files: LoadInputs, core_mask: int, lanes: int, original: Optional[RknnModel]
    ) -> None:
        self._library, self._header = library, cast(RknnHeader, files.header)
        self._lanes, self._split_ns = lanes, (0, 0)
        self._provider = f"{library.name} ({describe_mask(core_mask if lanes == 1 else ANY_IDLE_CORE)})"
        self._layer_tables: Optional[list[str]] = [] if files.trace_folder else None
        self._context = api.ContextHandle()
        with ExitStack() as undo:
            if original:
                library.call("rknn_dup_context", original._context, self._context)
            else:
                # With a size of 0 the runtime reads the path, so the worker holds no second copy of the file.
                flags = api.COLLECT_LAYER_TIMES if files.trace_folder else 0
                library.call("rknn_init", self._context, os.fsencode(files.path), 0, flags, None)
            undo.callback(library.release, "rknn_destroy", self._context)
            if core_mask != ANY_IDLE_CORE:
                library.call("rknn_set_core_mask", self._context, core_mask)
            counts = library.query(self._context, api.QUERY_COUNTS, api.TensorCounts())
            self._inputs = self._tensors(self._header.inputs, api.QUERY_INPUT, counts.n_input)
            self._outputs = self._tensors(self._header.outputs, api.QUERY_OUTPUT, counts.n_output)
            self._undo = undo.pop_all()
        self.is_loaded = True

    def describe(self) -> Signature:
        return Signature(self._header.inputs, self._header.outputs, self._provider, concurrency=self._lanes)

    def run(self, inputs: Tensors) -> dict[str, Array]:
        outputs, self._split_ns = run_in_steps(lambda: self._copy_in(inputs), self._compute, self._copy_out)
        if self._layer_tables is not None:
            text = self._library.query(self._context, api.QUERY_LAYER_TIMES, api.LayerTimesText())
            table = ctypes.string_at(text.perf_data, text.data_len) if text.perf_data else b""
            self._layer_tables.append(table.decode(errors="replace"))
        return outputs

    def last_split_ns(self) -> tuple[int, int]:
        return self._split_ns

    def layers(self) -> LayerTrace:
        return trace_of(self._layer_tables or ())

    def unload(self) -> None:
        self.is_loaded = False
        self._undo.close()

    def _tensors(self, specs: Sequence[TensorSpec], question: int, count: int) -> list[RuntimeTensor]:
        found = [self._library.query(self._context, question, api.TensorAttributes(index)) for index in range(count)]
        return match_tensors(specs, found, self._header.channels_last)

    def _copy_in(self, inputs: Tensors) -> None:
        packed = [tensor.pack(inputs[tensor.spec.name]) for tensor in self._inputs]
        buffers = (api.InputBuffer * len(packed))(*(buffer for _, buffer in packed))
        self._library.call("rknn_inputs_set", self._context, len(buffers), buffers)

    def _compute(self) -> None:
        self._library.call("rknn_run", self._context, None)

    def _copy_out(self) -> dict[str, Array]:
        allocated = [tensor.allocate() for tensor in self._outputs]
        buffers = (api.OutputBuffer * len(allocated))(*(buffer for _, buffer in allocated))
        self._library.call("rknn_outputs_get", self._context, len(buffers), buffers, None)
        self._library.call("rknn_outputs_release", self._context, len(buffers), buffers)
        return {tensor.spec.name: tensor.unpack(data) for tensor, (data, _) in zip(self._outputs, allocated)}
