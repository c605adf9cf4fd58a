"""The protocol's paths. Each is a call of the gRPC service, so the two forms cannot disagree."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote

import numpy as np
from google.protobuf.message import Message

from edgehaul_client import Outputs, picture_request, predictions_in
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import EdgehaulError, InvalidInputError, as_expected
from edgehaul_core.files import format_size
from edgehaul_core.http_server.messages import HttpError, Request, Response
from edgehaul_core.http_server.server import HttpServer
from edgehaul_core.inference import InferRequest, InferResult
from edgehaul_core.serialization import JSON_COPIES
from edgehaul_core.tensor_bytes import Raw
from edgehaul_core.tensors import MAX_TENSOR_BYTES
from edgehaul_core.vision.recipe import MAX_FILE_BYTES
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire.rest import infer_bodies
from edgehaul_core.wire.rest.browser_guard import refuse_web_pages
from edgehaul_core.wire.rest.infer_bodies import BINARY_HINT, JSON_LENGTH, json_response
from edgehaul_core.wire.statuses import http_status_of

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 512
MAX_JSON_BYTES = 128 * 2**20
_MAX_QUERY_BYTES = 2**20
_MODEL = r"/v2/models/([^/]+)(?:/versions/([^/]+))?"
_JSON_LENGTH = JSON_LENGTH.lower()


class InferenceService(NamedTuple):
    """Each function may raise EdgehaulError. `call` makes a call of the gRPC service other than inference.

    `attachment` takes a model, a version and a file's name. `require_memory_for` takes a body's size, and optionally
    how many times that it will take in memory.
    """

    call: Callable[[str, Message], Any]
    infer: Callable[[InferRequest, KeepGoing], InferResult]
    attachment: Callable[[str, str, str], Raw]
    require_memory_for: Callable[..., None] = lambda *_: None


def serve_rest(address: str, service: InferenceService) -> HttpServer:
    return HttpServer(address, Routes(service).respond, MAX_CONNECTIONS)


class Routes:
    def __init__(self, service: InferenceService) -> None:
        self._service = service
        routes: dict[str, tuple[str, Callable[..., Response]]] = {
            f"{_MODEL}/infer": ("POST", self._infer),
            f"{_MODEL}/predict": ("POST", self._predict),
            "/v2": ("GET", lambda _: self._json("ServerMetadata", pb.ServerMetadataRequest())),
            "/v2/health/live": ("GET", lambda _: self._health("ServerLive", pb.ServerLiveRequest(), "live")),
            "/v2/health/ready": ("GET", lambda _: self._health("ServerReady", pb.ServerReadyRequest(), "ready")),
            "/v2/repository/index": ("POST", self._index),
            "/v2/models/stats": ("GET", self._statistics),
            f"{_MODEL}/stats": ("GET", self._statistics),
            f"{_MODEL}/ready": ("GET", self._model_ready),
            f"{_MODEL}/config": ("GET", self._config),
            f"{_MODEL}/attachments/([^/]+)": ("GET", self._attachment),
            _MODEL: ("GET", lambda _, name, version: json_response(_plain(self._metadata(name, version)))),
        }
        self._routes = [(re.compile(f"{path}/?"), *route) for path, route in routes.items()]

    def respond(self, request: Request) -> Response:
        refuse_web_pages(request)
        try:
            return self._route(request)
        except (HttpError, ConnectionError):
            raise
        except Exception as error:
            if not isinstance(error, EdgehaulError):
                log.error("an HTTP request failed unexpectedly", exc_info=error)
            expected = as_expected(error)
            raise HttpError(http_status_of(expected), str(expected)) from error

    def _route(self, request: Request) -> Response:
        for pattern, method, handler in self._routes:
            if found := pattern.fullmatch(request.path):
                if request.method != method and (request.method, method) != ("HEAD", "GET"):
                    raise HttpError(HTTPStatus.METHOD_NOT_ALLOWED, f"this path takes {method}", f"Allow: {method}")
                return handler(request, *map(unquote, found.groups("")))
        message = f"there is no path {request.path!r:.200}. Inference is at POST /v2/models/NAME/infer."
        raise HttpError(HTTPStatus.NOT_FOUND, message)

    def _infer(self, request: Request, name: str, version: str) -> Response:
        require_memory = self._service.require_memory_for
        if (json_bytes := request.size_in(_JSON_LENGTH)) is None:
            json_bytes = len(body := request.body(MAX_JSON_BYTES, require_memory, BINARY_HINT))
        elif json_bytes > MAX_JSON_BYTES:
            message = f"the request's JSON passes the limit of {format_size(MAX_JSON_BYTES)}. {BINARY_HINT}"
            raise HttpError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        elif json_bytes > len(body := request.body(json_bytes + MAX_TENSOR_BYTES, require_memory)):
            raise InvalidInputError(f"{JSON_LENGTH} is {json_bytes}, and the body has only {len(body)} bytes")
        if json_bytes or _JSON_LENGTH not in request.headers:
            require_memory(json_bytes, JSON_COPIES)
            asked, form = infer_bodies.parse_request(name, version, body[:json_bytes], body[json_bytes:])
        else:
            asked, form = infer_bodies.parse_raw_request(self._metadata(name, version), version, body)
        return infer_bodies.response_of(name, self._service.infer(asked, request.peer.is_present), form)

    def _predict(self, request: Request, name: str, version: str) -> Response:
        top = parse_qs(request.query).get("top", [None])[-1]
        if top is not None and not re.fullmatch("[0-9]{1,9}", top):
            raise InvalidInputError(f"`top` is {top!r:.40}, and not a whole number")
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            raise InvalidInputError("the body is a form", hint="Send the picture itself, as with --data-binary @FILE.")
        body = request.body(MAX_FILE_BYTES, self._service.require_memory_for, "Send a smaller picture.")
        inputs = picture_request(np.frombuffer(body, np.uint8), None if top is None else int(top), bgr=False)
        result = self._service.infer(InferRequest(name, version, inputs, {}), request.peer.is_present)
        document = {"model": name, "version": result.version, "predictions": predictions_in(Outputs(result.outputs))}
        return json_response({**document, "simulated": True, "note": result.note} if result.simulated else document)

    def _attachment(self, _: Request, name: str, version: str, file: str) -> Response:
        headers = ("Content-Type: application/octet-stream", "X-Content-Type-Options: nosniff")
        return Response(HTTPStatus.OK, [self._service.attachment(name, version, file)], headers)

    def _metadata(self, name: str, version: str) -> Any:
        return self._service.call("ModelMetadata", pb.ModelMetadataRequest(name=name, version=version))

    def _config(self, _: Request, name: str, version: str) -> Response:
        return self._json("ModelConfig", pb.ModelConfigRequest(name=name, version=version), "config")

    def _statistics(self, _: Request, name: str = "", version: str = "") -> Response:
        return self._json("ModelStatistics", pb.ModelStatisticsRequest(name=name, version=version))

    def _model_ready(self, _: Request, name: str, version: str) -> Response:
        return self._health("ModelReady", pb.ModelReadyRequest(name=name, version=version), "ready")

    def _index(self, request: Request) -> Response:
        query = infer_bodies.parse_json(request.body(_MAX_QUERY_BYTES, self._service.require_memory_for) or b"{}")
        ready = infer_bodies.value_of(query, "ready", bool, False)
        return self._json("RepositoryIndex", pb.RepositoryIndexRequest(ready=ready), "models")

    def _health(self, method: str, request: Message, field: str) -> Response:
        """The protocol says false with a status of 4xx."""
        healthy = getattr(self._service.call(method, request), field)
        return json_response({field: healthy})._replace(status=HTTPStatus.OK if healthy else HTTPStatus.BAD_REQUEST)

    def _json(self, method: str, request: Message, field: str = "") -> Response:
        document = _plain(self._service.call(method, request))
        return json_response(document[field] if field else document)


def _plain(value: Any, enumeration: Any = None) -> Any:
    """A message as JSON data. protobuf's own mapping would write 64-bit numbers as strings, which clients refuse."""
    if isinstance(value, Message):
        return {field.name: _plain(getattr(value, field.name), field.enum_type) for field in value.DESCRIPTOR.fields}
    if isinstance(value, (str, int)):
        return enumeration.values_by_number[value].name if enumeration else value
    return dict(value) if hasattr(value, "keys") else list(map(_plain, value))
