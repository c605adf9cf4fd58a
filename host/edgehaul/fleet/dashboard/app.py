"""The dashboard's routes. They accept only GET and HEAD."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from edgehaul.fleet.dashboard.access import Access, Guard
from edgehaul.fleet.dashboard.last_known import LastKnown
from edgehaul.fleet.dashboard.pages import Data, Pages, Parameters, document_of
from edgehaul.fleet.dashboard.rendering import html_of, json_of
from edgehaul.fleet.monitoring import metrics
from edgehaul.fleet.monitoring.history import FleetHistory
from edgehaul.fleet.monitoring.monitor import Monitor
from edgehaul.performance.profiling.export.page import STYLE
from edgehaul.state.home import Home
from edgehaul_core.errors import EdgehaulError, NotFoundError, UsageError
from edgehaul_core.metrics.text import CONTENT_TYPE

_API, _JSON = "/api", "application/json"
_FASTEST_REFRESH_S, _SLOWEST_REFRESH_S, _RARE_REFRESH_S = 0.5, 2.0, 10.0


@dataclass(frozen=True)
class _Page:
    """`read` is a method of Pages, and the template has the same name."""

    path: str
    section: str
    read: Callable[[Pages, Parameters], Data]
    rarely_changes: bool = False


_PAGES = (
    _Page("/", "Fleet", Pages.fleet),
    _Page("/devices/{name:path}", "Fleet", Pages.device),
    _Page("/models", "Models", Pages.models),
    _Page("/models/{name:path}", "Models", Pages.model),
    _Page("/rollouts", "Rollouts", Pages.rollouts),
    _Page("/rollouts/{id}", "Rollouts", Pages.rollout),
    _Page("/sessions", "Sessions", Pages.sessions, rarely_changes=True),
    _Page("/sessions/{id}", "Sessions", Pages.session, rarely_changes=True),
    _Page("/compare", "Sessions", Pages.compare, rarely_changes=True),
)


def app_of(home: Home, monitor: Monitor, history: FleetHistory, last_known: LastKnown, access: Access) -> ASGIApp:
    pages = Pages(home, monitor, history, last_known)
    origin = monitor.source.origin
    refresh_s = min(max(monitor.interval_s, _FASTEST_REFRESH_S), _RARE_REFRESH_S if origin else _SLOWEST_REFRESH_S)

    def provenance() -> Data:
        return {"origin": origin, "warning": monitor.warning}

    def page_response(page: _Page, request: Request) -> Response:
        data = page.read(pages, {**request.query_params, **request.path_params})
        if _wants_json(request):
            return Response(json_of(provenance() | document_of(data)), media_type=_JSON)
        query = request.scope["query_string"].decode("latin-1")
        frame = {
            "section": page.section,
            "api": _API + quote(request.scope["path"]) + (query and f"?{query}"),
            "refresh_s": _RARE_REFRESH_S if page.rarely_changes else refresh_s,
        }
        return HTMLResponse(html_of(f"{page.read.__name__}.html", provenance() | data | frame))

    def error_response(request: Request, error: Exception) -> Response:
        if not isinstance(error, EdgehaulError):
            error = NotFoundError(f"there is no page at {request.scope['path']!r:.200}")
        status = 404 if isinstance(error, NotFoundError) else 400 if isinstance(error, UsageError) else 500
        if _wants_json(request):
            return Response(json_of({"error": str(error), **provenance()}), status, media_type=_JSON)
        data = {"error": str(error), "section": None, "api": None, "refresh_s": refresh_s, **provenance()}
        return HTMLResponse(html_of("error.html", data), status)

    def metrics_response(_: Request) -> Response:
        return Response(metrics.exposition(monitor.snapshots()), media_type=CONTENT_TYPE)

    routes = [
        *(Route(prefix + page.path, partial(page_response, page)) for page in _PAGES for prefix in ("", _API)),
        # Data from Prometheus is not exported back to it, or a lost device would keep appearing alive.
        *([] if origin else [Route("/metrics", metrics_response)]),
        Route("/static/report.css", lambda _: Response(STYLE, media_type="text/css")),
        Mount("/static", StaticFiles(packages=[("edgehaul.fleet.dashboard", "static")])),
    ]
    handlers: dict[Any, Any] = {EdgehaulError: error_response, 404: error_response}
    return Guard(Starlette(routes=routes, exception_handlers=handlers), access)


def _wants_json(request: Request) -> bool:
    return bool(request.scope["path"].startswith(f"{_API}/"))
