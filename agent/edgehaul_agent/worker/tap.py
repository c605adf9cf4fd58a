"""The worker's tap on live traffic: it copies a few requests to the agent, at a bounded share of the worker's time."""

from __future__ import annotations

import math
import queue
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from edgehaul_agent.worker.channels import WorkerChannel
from edgehaul_agent.worker.control import ControlLink
from edgehaul_agent.worker.input_summary import checksum_of, summarize
from edgehaul_agent.worker.tap_messages import (
    ANSWERED,
    BEFORE_RUNS,
    EAGER,
    FAILED,
    MAX_COPIED_BYTES,
    STARTED,
    LiveRequest,
    TapControls,
    size_of,
)
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.tensors import Tensors

_USUAL_NS, _EAGER_NS = 500_000_000, 50_000_000
"""The time between two copies. A request counts once for each `_UNIT_BYTES`."""
_UNIT_BYTES = 2**20
_BURST = 32
_NAN_CHECK_SHARE, _NAN_BURST_NS = 0.005, 2 * 10**9
_FORMS_KEPT_NS, _MAX_FORMS = 60 * 10**9, 256


class _Budget:
    """A token bucket in one number: work is allowed from `due_ns` on."""

    def __init__(self, burst_ns: int) -> None:
        self.due_ns, self._burst_ns = -burst_ns, burst_ns

    def spend(self, now_ns: int, cost_ns: float) -> None:
        self.due_ns = max(self.due_ns, now_ns - self._burst_ns) + int(cost_ns)


class _Sampler:
    """Requests of a form that is new have a budget of their own, so that a rare kind is not lost among a common one."""

    def __init__(self, interval_ns: int) -> None:
        self._interval_ns = interval_ns
        self._any, self._novel = _Budget(_BURST * interval_ns), _Budget(_BURST * interval_ns)
        self._forms: set[Hashable] = set()
        self._cleared_ns = 0

    def takes(self, form: Hashable, size_bytes: int, now_ns: int) -> bool:
        budget = self._any if now_ns >= self._any.due_ns or form in self._forms else self._novel
        if now_ns < budget.due_ns:
            return False
        budget.spend(now_ns, self._interval_ns * min(max(size_bytes / _UNIT_BYTES, 1), _BURST))
        if now_ns - self._cleared_ns > _FORMS_KEPT_NS or len(self._forms) > _MAX_FORMS:
            self._forms, self._cleared_ns = set(), now_ns
        self._forms.add(form)
        return True


class Tap:
    """Lanes call it while they still own the request. `model_inputs` turns a request for predictions into tensors."""

    def __init__(self, link: ControlLink, controls: TapControls, model_inputs: Callable[[Tensors], Tensors]) -> None:
        self._link, self._controls, self._model_inputs = link, controls, model_inputs
        self._usual, self._eager, self._troubled = _Sampler(_USUAL_NS), _Sampler(_EAGER_NS), _Sampler(_USUAL_NS)
        self._nan_checks = _Budget(_NAN_BURST_NS)
        self._sending = threading.Lock()
        self._queue: queue.SimpleQueue[LiveRequest] = queue.SimpleQueue()
        self._queued_sizes: list[int] = []
        threading.Thread(target=self._forward, daemon=True).start()

    def starting(self, channel: WorkerChannel, lane: int) -> None:
        if self._controls.words[BEFORE_RUNS]:
            self._send(LiveRequest(STARTED, channel.copy_of_inputs(MAX_COPIED_BYTES), channel=channel.id, lane=lane))

    def answered(self, channel: WorkerChannel, outputs: Tensors, now_ns: int, compute_ns: int) -> None:
        nan_outputs = self._with_nan(outputs, now_ns) if now_ns >= self._nan_checks.due_ns else ()
        sampler = self._troubled if nan_outputs else self._eager if self._controls.words[EAGER] else self._usual
        if sampler.takes(channel.layout, channel.used_bytes, now_ns):
            inputs = channel.copy_of_inputs(MAX_COPIED_BYTES - size_of(outputs))
            copies = {} if inputs is None else {name: np.array(array) for name, array in outputs.items()}
            self._enqueue(
                LiveRequest(
                    ANSWERED, inputs, copies, nan_outputs=nan_outputs, too_large=inputs is None, compute_ns=compute_ns
                )
            )

    def failed(self, channel: WorkerChannel, error: EdgehaulError, *, by_the_model: bool) -> None:
        """Only a failure `by_the_model` comes with the inputs, since only that says something about the release."""
        if self._troubled.takes((channel.layout, error.message[:40]), channel.used_bytes, time.monotonic_ns()):
            inputs = channel.copy_of_inputs(MAX_COPIED_BYTES) if by_the_model else None
            too_large = by_the_model and inputs is None and channel.is_mapped
            self._enqueue(LiveRequest(FAILED, inputs, error=error.message, too_large=too_large))

    def _with_nan(self, outputs: Tensors, now_ns: int) -> tuple[str, ...]:
        names = [name for name, each in outputs.items() if each.dtype.kind == "f" and each.size]
        found = tuple(name for name in names if math.isnan(outputs[name].max()))
        self._nan_checks.spend(now_ns, min((time.monotonic_ns() - now_ns) / _NAN_CHECK_SHARE, _NAN_BURST_NS))
        return found

    def _enqueue(self, request: LiveRequest) -> None:
        if len(self._queued_sizes) < 4 * _BURST and sum(self._queued_sizes) < MAX_COPIED_BYTES:
            self._queued_sizes.append(request.size_bytes)
            self._queue.put(request)

    def _forward(self) -> None:
        while True:
            self._send(self._summarized(self._queue.get()))
            self._queued_sizes.pop(0)

    def _summarized(self, request: LiveRequest) -> LiveRequest:
        if request.kind == ANSWERED and request.inputs:
            with suppress(Exception):  # Nothing would restart this thread, and the copy is of use without its figures.
                request = replace(request, checksums=tuple(map(checksum_of, request.inputs.values())))
                return replace(request, summaries=summarize(self._model_inputs(request.inputs or {})))
        return request

    def _send(self, request: LiveRequest) -> None:
        with self._sending, suppress(OSError, MemoryError):
            self._link.send({"request": request})
