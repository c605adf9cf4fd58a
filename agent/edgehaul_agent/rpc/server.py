"""Binds servicers to call paths, and turns their errors into statuses."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Optional

import grpc
from google.protobuf.message import DecodeError

from edgehaul_agent.rpc.admission import Lanes, require_memory_for
from edgehaul_core.errors import EdgehaulError, UsageError, as_expected
from edgehaul_core.wire.services import Method, Service
from edgehaul_core.wire.statuses import METADATA_KEY, to_status

log = logging.getLogger(__name__)

Guard = Callable[[str, grpc.ServicerContext], None]
"""Given a method's name before each call and each streamed request; it refuses by raising."""


@dataclass(frozen=True)
class Binding:
    """A servicer on one port.

    gRPC is told that every method takes a stream, which is the same on the wire. It then leaves the reading to us, so
    a call that is refused never has its request held in memory.
    """

    service: Service
    servicer: object
    guard: Guard
    lanes: Lanes

    def handler(self) -> grpc.GenericRpcHandler:
        methods = {method.name: self._handler_of(method) for method in self.service.methods()}
        return grpc.method_handlers_generic_handler(self.service.name, methods)

    def _handler_of(self, method: Method) -> Any:
        behaviour = getattr(self.servicer, method.name)
        slot, turn = self.lanes.slot_for(method.name), self.lanes.turn_to_read(method.name)
        takes_stream = method.kind.startswith("stream")

        def each(messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
            for message in messages:
                self.guard(method.name, context)
                yield _parse(method, message)

        def call(messages: Iterator[bytes], context: grpc.ServicerContext) -> Any:
            if takes_stream:
                return behaviour(each(messages, context), context)
            with turn:
                request = _parse(method, next(messages, None))
            return behaviour(request, context)

        def unary(messages: Iterator[bytes], context: grpc.ServicerContext) -> Any:
            with self._calling(method, context), slot:
                return call(messages, context)

        def streaming(messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
            with self._calling(method, context), slot:
                yield from call(messages, context)

        if method.kind.endswith("stream"):
            return grpc.stream_stream_rpc_method_handler(streaming, None, method.response.SerializeToString)
        return grpc.stream_unary_rpc_method_handler(unary, None, method.response.SerializeToString)

    @contextmanager
    def _calling(self, method: Method, context: grpc.ServicerContext) -> Iterator[None]:
        try:
            self.guard(method.name, context)
            yield
        except grpc.RpcError:
            raise  # The client left before its request was read.
        except Exception as error:
            if not isinstance(error, EdgehaulError):
                log.exception("a call failed unexpectedly")
            code, details, metadata = to_status(as_expected(error))
            context.set_trailing_metadata(((METADATA_KEY, metadata),))
            context.abort(code, details)


def _parse(method: Method, message: Optional[bytes]) -> Any:
    if message is None:
        raise UsageError(f"{method.name} was called with no request")
    require_memory_for(len(message))
    try:
        return method.request.FromString(message)
    except DecodeError as error:
        raise UsageError(f"the request is not a well-formed {method.request.DESCRIPTOR.name}") from error
