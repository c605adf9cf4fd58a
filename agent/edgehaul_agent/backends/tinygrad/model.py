"""A loaded model: one captured sequence of kernels for each kind of input."""

# mypy: allow-untyped-calls

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from typing import Any, Optional

import numpy as np
from tinygrad.device import Device
from tinygrad.engine.jit import JitError, TinyJit
from tinygrad.tensor import Tensor

from edgehaul_agent.backends.protocol import Signature
from edgehaul_agent.backends.split_timer import run_in_steps
from edgehaul_agent.backends.tinygrad.faults import OTHER_BACKEND_HINT, blaming, driver_faults
from edgehaul_agent.backends.tinygrad.graph import Graph, allocate, copy_in
from edgehaul_agent.backends.tinygrad.kernel_times import time_kernels
from edgehaul_agent.backends.tinygrad.runtime import forget_kernels
from edgehaul_agent.backends.tinygrad.tuning import Tuner
from edgehaul_agent.worker.batching import fixed_sizes
from edgehaul_core.errors import InvalidInputError, UnsupportedModelError
from edgehaul_core.formats import ModelHeader
from edgehaul_core.measurement import LayerTrace
from edgehaul_core.tensors import Array, Tensors

MAX_PLANS = 8


class Plan:
    """The buffers and kernels for inputs of one kind. Each step returns when the device has finished it.

    The first `compute` builds the kernels, the second captures them, and later ones replay them.
    """

    def __init__(self, graph: Graph, inputs: Tensors) -> None:
        stored = graph.precision.stored
        self._stored = stored
        self._inputs = buffers = {name: allocate(array.shape, stored(array.dtype)) for name, array in inputs.items()}
        self._outputs: dict[str, Tensor] = {}
        values: dict[str, Any] = {}

        def evaluate() -> dict[str, Tensor]:
            outputs = graph.trace(buffers, values)
            if filled := [tensor for tensor in outputs.values() if tensor.numel()]:
                Tensor.realize(*filled)
            return outputs

        self._evaluate = evaluate
        self._jit: Optional[Any] = TinyJit(evaluate)

    def copy_in(self, inputs: Tensors) -> None:
        for name, array in inputs.items():
            copy_in(self._inputs[name], array.astype(self._stored(array.dtype), copy=False))
        Device.default.synchronize()

    def compute(self) -> None:
        try:
            self._outputs = (self._jit or self._evaluate)()
        except JitError:
            # There is no kernel to capture, or an operator reads values as it goes.
            self._jit = None
            self._outputs = self._evaluate()
        Device.default.synchronize()

    def layers(self, unit: str) -> LayerTrace:
        if self._jit is None or self._jit.captured is None:
            return LayerTrace(reason="tinygrad has no fixed sequence of kernels to time for this model")
        return LayerTrace(time_kernels(self._jit.captured, unit))

    def copy_out(self) -> dict[str, Array]:
        """Arrays of the caller's own: the next run overwrites the device's buffers."""
        return {name: tensor.numpy() for name, tensor in self._outputs.items()}


class TinyModel:
    """It keeps `MAX_PLANS` plans for each size that a batch of up to `max_batch` rows can have."""

    def __init__(
        self, graph: Graph, header: ModelHeader, tuner: Tuner, provider: str, note: str, on_cpu: bool, max_batch: int
    ) -> None:
        self._graph = graph
        self._inputs = tuple(spec for spec in header.inputs if spec.name in graph.graph_inputs)
        self._outputs = header.outputs
        self._tuner = tuner
        self._provider = provider
        self._note = note
        self._cpu_share = float(on_cpu)
        self._plans: dict[Hashable, Plan] = {}
        self._max_plans = MAX_PLANS * len(fixed_sizes(max_batch))
        self._split_ns = (0, 0)

    def describe(self) -> Signature:
        return Signature(
            self._inputs,
            self._outputs,
            self._provider,
            self._note,
            cpu_node_share=self._cpu_share,
            tuning=self._tuner.text(),
            builds_per_shape=True,
        )

    def warm_up(self) -> None:
        """Build and capture the kernels now, if the model leaves no choice of them to a request."""
        zeros: dict[str, Array] = {}
        for spec in self._inputs:
            sizes = [size for size in spec.shape or () if isinstance(size, int)]
            if spec.shape is None or len(sizes) < len(spec.shape) or spec.name in self._graph.value_inputs:
                return
            zeros[spec.name] = np.zeros(sizes, spec.dtype)
        with blaming(UnsupportedModelError, "tinygrad cannot run this model", OTHER_BACKEND_HINT):
            plan = self.plan_for(zeros)
            plan.copy_in(zeros)
            plan.compute()
            plan.compute()

    def run(self, inputs: Tensors) -> dict[str, Array]:
        with blaming(InvalidInputError, "the model cannot run on these inputs", "Check their shapes and values."):
            plan = self.plan_for(inputs)
            outputs, self._split_ns = run_in_steps(lambda: plan.copy_in(inputs), plan.compute, plan.copy_out)
        return {spec.name: outputs[spec.name].astype(spec.dtype, copy=False) for spec in self._outputs}

    def last_split_ns(self) -> tuple[int, int]:
        return self._split_ns

    def layers(self) -> LayerTrace:
        """A model that is traced has run one kind of input, which made the newest plan."""
        with driver_faults():
            return next(reversed(self._plans.values())).layers("CPU" if self._cpu_share else "GPU")

    def plan_for(self, inputs: Tensors) -> Plan:
        """One kind of input too many drops every plan, since tinygrad cannot free the kernels of just one."""
        key = tuple(
            (name, array.shape, name in self._graph.value_inputs and hashlib.sha256(array.tobytes()).digest())
            for name, array in sorted(inputs.items())
        )
        if key not in self._plans:
            if len(self._plans) == self._max_plans:
                self._forget()
            self._plans[key] = Plan(self._graph, inputs)
        return self._plans[key]

    def unload(self) -> None:
        del self._graph
        self._forget()

    def _forget(self) -> None:
        self._plans.clear()
        with driver_faults():
            forget_kernels()
