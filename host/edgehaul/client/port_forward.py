"""Loopback ports that forward only inference to a device.

Any user of this machine can reach loopback, so they relay individual calls, not bytes, and of the management calls
only the one that reads an attachment.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import grpc

from edgehaul.client.connection import Connector
from edgehaul_core.errors import ConflictError, EdgehaulError, UnreachableError, UsageError
from edgehaul_core.manifest import MAX_TIMEOUT_S
from edgehaul_core.wire.services import FORWARDED, HEALTH, INFERENCE, SERVER_OPTIONS
from edgehaul_core.wire.statuses import from_status

MAX_CALLS = 256


@contextmanager
def forwarding(connector: Connector, port: int) -> Iterator[str]:
    """Yield the local address. Port 0 picks a free port. A lost connection is reopened at the next call."""
    _require_port(port)
    connector.link()
    handlers = [
        grpc.method_handlers_generic_handler(
            service.name,
            {m.name: _handler(connector, f"/{service.name}/{m.name}", m.kind) for m in service.methods()},
        )
        for service in (INFERENCE, HEALTH)
    ]
    threads = ThreadPoolExecutor(MAX_CALLS)
    server = grpc.server(threads, handlers, options=SERVER_OPTIONS, maximum_concurrent_rpcs=MAX_CALLS)
    try:
        port = server.add_insecure_port(f"127.0.0.1:{port}")
    except RuntimeError as error:
        raise _not_free(port, "--port") from error
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None).wait()


@contextmanager
def forwarding_http(connector: Connector, port: int) -> Iterator[str]:
    """As `forwarding`, for HTTP. The host translates each request to gRPC, so the device needs no `http_address`."""
    from edgehaul_core.wire.rest.routes import InferenceService, serve_rest

    _require_port(port)
    connector.link()
    service = InferenceService(
        lambda method, request: connector.link().client.relay(method, request),
        lambda request, keep_going: connector.link().client.request_inference(request, keep_going),
        lambda *names: connector.link().client.attachment(*names),
    )
    try:
        server = serve_rest(f"127.0.0.1:{port}", service)
    except ConflictError as error:
        raise _not_free(port, "--http-port") from error
    with closing(server):
        yield f"127.0.0.1:{server.server_address[1]}"


def _require_port(port: int) -> None:
    if not 0 <= port <= 65535:
        raise UsageError(f"{port} is not a port", hint="Give 1 to 65535, or 0 for any that is free.")


def _not_free(port: int, option: str) -> ConflictError:
    return ConflictError(f"port {port} of this machine is not free", hint=f"Choose another with {option}.")


def _handler(connector: Connector, path: str, kind: str) -> Any:
    def answers(request: Any, context: grpc.ServicerContext) -> Iterator[bytes]:
        try:
            link = connector.link()
        except EdgehaulError as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        call = getattr(link.channel, kind)(path)
        timeout_s = min(context.time_remaining(), MAX_TIMEOUT_S)
        try:
            if kind == "unary_unary":
                yield call(request, timeout=timeout_s, metadata=(FORWARDED,))
            else:
                stream = call(request, timeout=timeout_s, metadata=(FORWARDED,))
                context.add_callback(stream.cancel)
                yield from stream
        except grpc.RpcError as failure:
            lost = failure.code() is grpc.StatusCode.UNAVAILABLE and isinstance(from_status(failure), UnreachableError)
            link.client.broken |= lost
            context.abort(failure.code(), failure.details() or "")

    behaviour: Callable[..., Any] = answers if kind.endswith("stream") else lambda *call: next(answers(*call))
    return getattr(grpc, f"{kind}_rpc_method_handler")(behaviour)
