"""Inference over HTTP. An agent imports this only once it has an `http_address`."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import Message

from edgehaul_agent.limits import require_memory_for
from edgehaul_agent.rpc.inference import Inference
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.store.attachments import Attachments
from edgehaul_core.http_server.server import HttpServer
from edgehaul_core.wire.rest.routes import InferenceService, serve_rest


def open_http_port(address: str, router: ModelRouter, attachments: Attachments) -> HttpServer:
    servicer = Inference(router)

    def call(method: str, request: Message) -> Any:
        return getattr(servicer, method)(request, None)

    return serve_rest(address, InferenceService(call, router.infer, attachments.mapped, require_memory_for))
