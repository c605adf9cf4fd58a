"""The worker's program: `python -m edgehaul_agent.worker AGENT_PID SOCKET_FD MEMORY_FD`.

It probes or loads, answers each further message with an inference, and ends when the agent hangs up.
What it prints goes to the agent's log.
"""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import logging
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Optional

from edgehaul_agent.backends import import_backend
from edgehaul_agent.backends.protocol import OpensNoDriver
from edgehaul_agent.worker.capabilities import capabilities_of, kernels_of
from edgehaul_agent.worker.channel import Burst, Channel, WorkerRequest, pack_kernels
from edgehaul_agent.worker.lifecycle import Loaded, loaded
from edgehaul_agent.worker.timing import time_burst
from edgehaul_agent.worker.tracing import run_profiled, trace
from edgehaul_core.errors import (
    EdgehaulError,
    InvalidInputError,
    OutOfMemoryError,
    UnsupportedModelError,
    error_to_data,
)
from edgehaul_core.manifest import InputRange
from edgehaul_core.serialization import from_data, to_data
from edgehaul_core.tensors import MAX_TENSOR_BYTES, Tensors, require_fit

_PR_SET_PDEATHSIG = 1
_RANGE_MARGIN = 0.3
"""A bicubic enlargement overshoots a picture's range by less than this share of it."""


def main() -> None:
    agent_pid, socket_fd, memory_fd = map(int, sys.argv[1:])
    # The kernel ends this process with its agent, even while a runtime hangs.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != agent_pid:
        return
    faulthandler.enable(all_threads=False)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    os.set_inheritable(socket_fd, False)
    channel = Channel(socket_fd, memory_fd, lending=True)
    with suppress(EOFError, ConnectionError):
        try:
            _work(channel, from_data(WorkerRequest, channel.receive()[0]))
        except MemoryError:
            channel.send({"error": error_to_data(OutOfMemoryError("the worker ran out of memory")), "last": True})
        except EdgehaulError as error:
            channel.send({"error": error_to_data(error), "last": True})


def _work(channel: Channel, job: WorkerRequest) -> None:
    backend = import_backend(job.backend)
    # What the imports made lives to the end, so no collection need pause a request, or the exit, to scan it.
    gc.freeze()
    while job.load is None:
        capabilities = capabilities_of(backend, job.settings)
        kernels = kernels_of(backend, job.settings, capabilities)
        may_load = isinstance(backend, OpensNoDriver)
        channel.send({"capabilities": to_data(capabilities), "kernels": pack_kernels(kernels), "may_load": may_load})
        del kernels
        job = from_data(WorkerRequest, channel.receive()[0])
    with loaded(backend, job.settings, job.load) as ready:
        description = ready.describe()
        logging.info("loaded on %s", description.provider)
        signature = ready.model.describe()
        facts = {"builds": signature.builds_on_first_run, "padded": to_data(signature.padded), "load_ns": ready.load_ns}
        channel.send({"description": to_data(description), **facts})
        namings = {frozenset(spec.name for spec in specs): specs for specs in signature.other_inputs}
        fitting = None
        while True:
            request, inputs = channel.receive()
            try:
                if "describe" not in request and "forget" not in request:
                    form = [(name, array.dtype, array.shape) for name, array in inputs.items()]
                    if form != fitting:
                        require_fit(namings.get(frozenset(inputs), description.inputs), inputs)
                        fitting = form
                    _require_within(job.load.assumed_range, inputs)
                answer, outputs = _answer(ready, request, inputs)
            except (InvalidInputError, UnsupportedModelError) as error:
                channel.send({"error": error_to_data(error), "last": False})
            else:
                channel.send(answer, outputs)


def _require_within(assumed: Optional[InputRange], inputs: Tensors) -> None:
    """The model would clip such values, and answer wrongly with no error."""
    if assumed is None or assumed.input not in inputs or not inputs[assumed.input].size:
        return
    low, high = inputs[assumed.input].min(), inputs[assumed.input].max()
    margin = _RANGE_MARGIN * (assumed.high - assumed.low)
    if low < assumed.low - margin or high > assumed.high + margin:
        raise InvalidInputError(
            f"input {assumed.input!r} holds values from {low:.3g} to {high:.3g}, and this model was quantized for "
            f"pictures that were assumed to be scaled from {assumed.low:g} to {assumed.high:g}",
            hint="Quantize it again with the application's --mean and --std.",
        )


def _answer(ready: Loaded, request: dict[str, Any], inputs: Tensors) -> tuple[dict[str, Any], Tensors]:
    if "describe" in request:
        return to_data(ready.describe()), {}
    if "forget" in request:
        ready.forget_runs()
        return {}, {}
    if "time" in request:
        return to_data(time_burst(ready.model, inputs, from_data(Burst, request["time"]))), {}
    if "trace" in request:
        return to_data(trace(ready, inputs)), {}
    if "profile" in request:
        run_profiled(ready, inputs, Path(request["profile"]))
        return {}, {}
    started_ns = time.perf_counter_ns()
    outputs = ready.model.run(inputs)
    compute_ns = time.perf_counter_ns() - started_ns
    if sum(array.nbytes for array in outputs.values()) > MAX_TENSOR_BYTES:
        raise InvalidInputError("the outputs pass the 2 GiB that one answer holds", hint="Send less at once.")
    return {"compute_ns": compute_ns}, outputs


if __name__ == "__main__":
    main()
