"""The standard gRPC health service."""

from __future__ import annotations

import threading
from collections.abc import Iterator

from grpc import ServicerContext

from edgehaul_agent.serving.router import ModelRouter
from edgehaul_core.errors import NotFoundError
from edgehaul_core.wire import health_pb2 as pb
from edgehaul_core.wire.services import INFERENCE

_WATCH_INTERVAL_S = 0.25
_Response = pb.HealthCheckResponse


class Readiness:
    def __init__(self, router: ModelRouter) -> None:
        self._router = router

    def Check(self, request: pb.HealthCheckRequest, context: ServicerContext) -> _Response:
        response = self._status(request.service)
        if response.status == _Response.SERVICE_UNKNOWN:
            raise NotFoundError(f"there is no service named {request.service!r}")
        return response

    def Watch(self, request: pb.HealthCheckRequest, context: ServicerContext) -> Iterator[_Response]:
        ended, last = threading.Event(), None
        context.add_callback(ended.set)
        while context.is_active():
            if (response := self._status(request.service)) != last:
                yield (last := response)
            ended.wait(_WATCH_INTERVAL_S)

    def _status(self, service: str) -> _Response:
        if service not in ("", INFERENCE.name):
            return _Response(status=_Response.SERVICE_UNKNOWN)
        return _Response(status=_Response.SERVING if self._router.is_ready() else _Response.NOT_SERVING)
