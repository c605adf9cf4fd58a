"""Binds servicers to call paths, and turns their errors into statuses."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Optional

import grpc
from google.protobuf.message import DecodeError

from edgehaul_agent.limits import require_memory_for
from edgehaul_agent.rpc.admission import CallLimits
from edgehaul_core.errors import EdgehaulError, UsageError, as_expected
from edgehaul_core.wire.services import INFERRING, Method, Service
from edgehaul_core.wire.statuses import METADATA_KEY, to_status

log = logging.getLogger(__name__)

Guard = Callable[[str, grpc.ServicerContext], None]
"""Called with the method's name before each call and each streamed request. It refuses by raising."""


@dataclass(frozen=True)
class Binding:
    """A servicer bound to one listener.

    Every method is registered with gRPC as taking a stream, which looks the same on the wire. gRPC then leaves the
    reading to us, so the request of a refused call is never held in memory.
    """

    service: Service
    servicer: object
    guard: Guard
    limits: CallLimits

    def handler(self) -> grpc.GenericRpcHandler:
        methods = {method.name: self._handler_of(method) for method in self.service.methods()}
        return grpc.method_handlers_generic_handler(self.service.name, methods)

    def _handler_of(self, method: Method) -> Any:
        behaviour = getattr(self.servicer, method.name)
        slot = self.limits.slot_for(method.name)
        takes_stream = method.kind.startswith("stream")

        def each(messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
            for message in messages:
                self.guard(method.name, context)
                yield _parse(method, message)

        def call(messages: Iterator[bytes], context: grpc.ServicerContext) -> Any:
            if takes_stream:
                return behaviour(each(messages, context), context)
            return behaviour(_parse(method, self.limits.read(method.name, messages, context)), context)

        def unary(messages: Iterator[bytes], context: grpc.ServicerContext) -> Any:
            try:
                self.guard(method.name, context)
                with slot:
                    return call(messages, context)
            except Exception as error:  # noqa: BLE001
                _abort(context, error)

        def streaming(messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[Any]:
            try:
                self.guard(method.name, context)
                with slot:
                    yield from call(messages, context)
            except Exception as error:  # noqa: BLE001
                _abort(context, error)

        serialize = None if method.name in INFERRING else method.response.SerializeToString
        if method.kind.endswith("stream"):
            return grpc.stream_stream_rpc_method_handler(streaming, None, serialize)
        return grpc.stream_unary_rpc_method_handler(unary, None, serialize)


def _abort(context: grpc.ServicerContext, error: Exception) -> None:
    if isinstance(error, grpc.RpcError):
        raise error  # The client left before its request was read.
    if not isinstance(error, EdgehaulError):
        log.error("a call failed unexpectedly", exc_info=error)
    code, details, metadata = to_status(as_expected(error))
    context.set_trailing_metadata(((METADATA_KEY, metadata),))
    context.abort(code, details)


def _parse(method: Method, message: Optional[bytes]) -> Any:
    if message is None:
        raise UsageError(f"{method.name} was called with no request")
    require_memory_for(len(message))
    try:
        return message if method.name in INFERRING else method.request.FromString(message)
    except DecodeError as error:
        raise UsageError(f"the request is not a well-formed {method.request.DESCRIPTOR.name}") from error
