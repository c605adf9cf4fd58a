"""The HTTP port that serves only /metrics, with no authentication."""

from __future__ import annotations

import gzip
from collections.abc import Callable
from http import HTTPStatus

from edgehaul_agent.metrics.log_once import LogOnce
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.http_server.messages import HttpError, Request, Response
from edgehaul_core.http_server.server import HttpServer
from edgehaul_core.metrics.families import MetricSample
from edgehaul_core.metrics.text import CONTENT_TYPE, as_text

MAX_CONNECTIONS = 16


def serve_metrics(address: str, collect: Callable[[], list[MetricSample]]) -> HttpServer:
    complaint = LogOnce()

    def respond(request: Request) -> Response:
        if (request.method, request.path) != ("GET", "/metrics"):
            raise HttpError(HTTPStatus.NOT_FOUND, "this port serves only GET /metrics")
        try:
            body = as_text(collect())
        except (EdgehaulError, OSError) as error:
            complaint.make(f"metrics cannot be read: {error}")
            raise HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, "metrics cannot be read; see the agent's log") from error
        complaint.withdraw("metrics can be read again")
        content_type = f"Content-Type: {CONTENT_TYPE}"
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(HTTPStatus.OK, [gzip.compress(body)], [content_type, "Content-Encoding: gzip"])
        return Response(HTTPStatus.OK, [body], [content_type])

    return HttpServer(address, respond, MAX_CONNECTIONS)
