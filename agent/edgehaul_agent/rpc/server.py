"""Binds servicers to call paths, and turns their errors into statuses."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Optional

import grpc

from edgehaul_core.errors import BusyError, EdgehaulError, as_expected
from edgehaul_core.wire.services import Method, Service
from edgehaul_core.wire.statuses import METADATA_KEY, to_status

log = logging.getLogger(__name__)

MAX_CLIENT_CALLS = 256
"""Inference and health calls open at once on one port. Further threads keep a swamped device manageable."""
THREADS = MAX_CLIENT_CALLS + 64

Guard = Callable[[str, grpc.ServicerContext], None]
"""Given a method's name before each call and each streamed request; it refuses by raising."""


@dataclass(frozen=True)
class Binding:
    """A servicer on one port. Each open call takes one of `slots`, if there are any."""

    service: Service
    servicer: object
    guard: Guard
    slots: Optional[threading.Semaphore] = None

    def handler(self) -> grpc.GenericRpcHandler:
        methods = {
            method.name: getattr(grpc, f"{method.kind}_rpc_method_handler")(
                self._behaviour(method), method.request.FromString, method.response.SerializeToString
            )
            for method in self.service.methods()
        }
        return grpc.method_handlers_generic_handler(self.service.name, methods)

    def _behaviour(self, method: Method) -> Callable[..., Any]:
        behaviour = getattr(self.servicer, method.name)

        def unary(request: Any, context: grpc.ServicerContext) -> Any:
            with self._calling(method, context):
                return behaviour(request, context)

        def guarded(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
            for request in requests:
                self.guard(method.name, context)
                yield request

        def streaming(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with self._calling(method, context):
                yield from behaviour(guarded(request, context) if method.kind == "stream_stream" else request, context)

        return streaming if method.kind.endswith("stream") else unary

    @contextmanager
    def _calling(self, method: Method, context: grpc.ServicerContext) -> Iterator[None]:
        try:
            self.guard(method.name, context)
            if self.slots and not self.slots.acquire(blocking=False):
                raise BusyError(f"the agent has {MAX_CLIENT_CALLS} calls open already", hint="Send fewer at once.")
            try:
                yield
            finally:
                if self.slots:
                    self.slots.release()
        except grpc.RpcError:
            raise  # The client left in the middle of its stream.
        except Exception as error:
            if not isinstance(error, EdgehaulError):
                log.exception("a call failed unexpectedly")
            code, details, metadata = to_status(as_expected(error))
            context.set_trailing_metadata(((METADATA_KEY, metadata),))
            context.abort(code, details)
