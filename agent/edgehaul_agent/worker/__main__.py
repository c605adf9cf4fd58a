"""The worker's program: `python -m edgehaul_agent.worker AGENT_PID SOCKET_FD`.

It probes or loads, runs what the agent sends for the check or a measurement, and may then be told to serve. It ends
when the agent hangs up. What it prints goes to the agent's log.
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
from typing import Any

from edgehaul_agent.backends import import_backend
from edgehaul_agent.backends.protocol import OpensNoDriver
from edgehaul_agent.worker.activity import Activity
from edgehaul_agent.worker.capabilities import capabilities_of, kernels_of
from edgehaul_agent.worker.control import Burst, ControlLink, WorkerRequest, pack_kernels
from edgehaul_agent.worker.lifecycle import Loaded, loaded
from edgehaul_agent.worker.predictor import Predictor
from edgehaul_agent.worker.server import REFUSALS, Server
from edgehaul_agent.worker.statistics import Statistics
from edgehaul_agent.worker.tap import Tap
from edgehaul_agent.worker.tap_messages import TapControls
from edgehaul_agent.worker.timing import time_burst, time_lanes
from edgehaul_agent.worker.tracing import run_profiled, trace
from edgehaul_agent.worker.validation import InputRules
from edgehaul_core.errors import (
    EdgehaulError,
    InvalidInputError,
    OutOfMemoryError,
    error_to_data,
)
from edgehaul_core.serialization import from_data, to_data
from edgehaul_core.tensors import MAX_TENSOR_BYTES, Tensors

_PR_SET_PDEATHSIG = 1


def main() -> None:
    agent_pid, socket_fd = map(int, sys.argv[1:])
    # The kernel ends this process with its agent, even while a runtime hangs.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != agent_pid:
        return
    faulthandler.enable(all_threads=False)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    os.set_inheritable(socket_fd, False)
    control = ControlLink(socket_fd)
    with suppress(EOFError, ConnectionError):
        try:
            _work(control, from_data(WorkerRequest, control.receive()[0]))
        except MemoryError:
            _fail(control, OutOfMemoryError("the worker ran out of memory"))
        except EdgehaulError as error:
            _fail(control, error)


def _fail(control: ControlLink, error: EdgehaulError) -> None:
    """Exit at once: clients wait for that, and a runtime that has failed may hang in its exit handlers."""
    control.send({"error": error_to_data(error), "last": True})
    os._exit(1)


def _work(control: ControlLink, job: WorkerRequest) -> None:
    backend = import_backend(job.backend)
    # What the imports made lives to the end, so no collection need pause a request, or the exit, to scan it.
    gc.freeze()
    while job.load is None:
        capabilities = capabilities_of(backend, job.settings)
        kernels = kernels_of(backend, job.settings, capabilities)
        may_load = isinstance(backend, OpensNoDriver)
        control.send({"capabilities": to_data(capabilities), "kernels": pack_kernels(kernels), "may_load": may_load})
        del kernels
        job = from_data(WorkerRequest, control.receive()[0])
    with loaded(backend, job.settings, job.load) as ready:
        description = ready.describe()
        logging.info("loaded on %s", description.provider)
        signature = ready.model.describe()
        facts = {"builds": signature.builds_on_first_run, "padded": to_data(signature.padded), "load_ns": ready.load_ns}
        facts |= {"concurrency": ready.concurrency, "copies": len(ready.copies), "stateful": ready.header.keeps_state()}
        facts["builds_per_shape"] = signature.builds_per_shape
        rules = InputRules(signature, job.load.assumed_range)
        predictor = Predictor(job.load.recipe, signature, rules)
        control.send({"description": to_data(description), **facts})
        while "serve" not in (message := control.receive())[0]:
            try:
                control.send(*_answer(ready, rules, predictor, *message))
            except REFUSALS as error:
                control.send({"error": error_to_data(error), "last": False})
        batch_sizes, (statistics, activity, controls, link) = message[0]["serve"], message[0]["descriptors"]
        lanes, tap = (
            ready.lanes(predictor.around),
            Tap(ControlLink(link), TapControls(controls), predictor.model_inputs),
        )
        server = Server(lanes, rules, batch_sizes, Statistics(statistics), Activity(activity), tap)
        control.send({})
        server.serve(control)


def _answer(
    ready: Loaded, rules: InputRules, predictor: Predictor, request: dict[str, Any], inputs: Tensors
) -> tuple[dict[str, Any], Tensors]:
    if "describe" in request:
        return to_data(ready.describe()), {}
    if "forget" in request:
        ready.forget_runs()
        return {}, {}
    if "preprocess" in request:
        return {}, {"tensor": predictor.preprocess(inputs)[0]}
    rules.require_form(inputs)
    if not request.get("any_values"):
        rules.require_values(inputs)
    if "time" in request:
        if (burst := from_data(Burst, request["time"])).saturated:
            return to_data(time_lanes(ready.lanes(lambda run: run), inputs, burst)), {}
        return to_data(time_burst(ready.model, inputs, burst)), {}
    if "trace" in request:
        return to_data(trace(ready, inputs)), {}
    if "profile" in request:
        run_profiled(ready, inputs)
        return {}, {}
    started_ns = time.perf_counter_ns()
    outputs = predictor.around(ready.copies[request.get("copy", 0)].run)(inputs)
    compute_ns = time.perf_counter_ns() - started_ns
    if sum(array.nbytes for array in outputs.values()) > MAX_TENSOR_BYTES:
        raise InvalidInputError("the outputs pass the 2 GiB that one answer holds", hint="Send less at once.")
    return {"compute_ns": compute_ns}, outputs


if __name__ == "__main__":
    main()
