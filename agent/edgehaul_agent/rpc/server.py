"""Binds servicers to call paths, and turns their errors into statuses."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import grpc

from edgehaul_agent.parts import Parts
from edgehaul_agent.rpc.inference import Inference
from edgehaul_agent.rpc.management import Management
from edgehaul_agent.rpc.readiness import HEALTH, Readiness
from edgehaul_core.errors import BusyError, ConflictError, EdgehaulError, as_expected
from edgehaul_core.wire.services import INFERENCE, MANAGEMENT, SERVER_OPTIONS, Service
from edgehaul_core.wire.statuses import METADATA_KEY, to_status

log = logging.getLogger(__name__)

MAX_CLIENT_CALLS = 256
"""Inference and health calls open at once. The remaining threads keep a swamped device manageable."""
_THREADS = MAX_CLIENT_CALLS + 64

Gate = Callable[[grpc.ServicerContext], AbstractContextManager[Any]]
"""Entered around each call; it refuses one by raising."""


def build_server(parts: Parts, address: str) -> grpc.Server:
    server = grpc.server(ThreadPoolExecutor(_THREADS, thread_name_prefix="rpc"), options=SERVER_OPTIONS)
    bounded = _bounded(MAX_CLIENT_CALLS)
    server.add_generic_rpc_handlers(
        [
            _handlers(MANAGEMENT, Management(parts), nullcontext),
            _handlers(INFERENCE, Inference(parts.roster), bounded),
            _handlers(HEALTH, Readiness(parts.roster), bounded),
        ]
    )
    try:
        server.add_insecure_port(address)
    except RuntimeError as error:
        raise ConflictError(f"the agent cannot listen on {address}", hint="Is another program there?") from error
    return server


def _bounded(limit: int) -> Gate:
    slots = threading.Semaphore(limit)

    def gate(context: grpc.ServicerContext) -> ExitStack:
        if not slots.acquire(blocking=False):
            raise BusyError(f"the agent has {limit} calls open already", hint="Send fewer at once.")
        held = ExitStack()
        held.callback(slots.release)
        return held

    return gate


def _handlers(service: Service, servicer: object, gate: Gate) -> grpc.GenericRpcHandler:
    handlers = {}
    for method in service.methods():
        wrap = _streaming if method.kind.endswith("stream") else _unary
        handlers[method.name] = getattr(grpc, f"{method.kind}_rpc_method_handler")(
            wrap(getattr(servicer, method.name), gate),
            method.request.FromString,
            method.response.SerializeToString,
        )
    return grpc.method_handlers_generic_handler(service.name, handlers)


def _unary(behaviour: Callable[..., Any], gate: Gate) -> Callable[..., Any]:
    def call(request: Any, context: grpc.ServicerContext) -> Any:
        with _as_status(context), gate(context):
            return behaviour(request, context)

    return call


def _streaming(behaviour: Callable[..., Any], gate: Gate) -> Callable[..., Any]:
    def call(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        with _as_status(context), gate(context):
            yield from behaviour(request, context)

    return call


@contextmanager
def _as_status(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError:
        raise  # The client left in the middle of its stream.
    except Exception as error:
        if not isinstance(error, EdgehaulError):
            log.exception("a call failed unexpectedly")
        code, details, metadata = to_status(as_expected(error))
        context.set_trailing_metadata(((METADATA_KEY, metadata),))
        context.abort(code, details)
