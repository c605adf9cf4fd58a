"""Asks the running agent what it serves, through its own socket."""

from __future__ import annotations

import time
from pathlib import Path

import grpc

from edgehaul_core.endpoint import socket_path
from edgehaul_core.manifest import DEFAULT_LOAD_TIMEOUT_S
from edgehaul_core.messages import LOADING, ModelStatus
from edgehaul_core.wire import agent_pb2 as pb
from edgehaul_core.wire.convert import from_message
from edgehaul_core.wire.services import CLIENT_OPTIONS, MANAGEMENT
from edgehaul_core.wire.statuses import from_status

_CALL_TIMEOUT_S = 30.0


def settled_models(store: Path) -> list[ModelStatus]:
    """Return the models' statuses once no model is loading."""
    deadline = time.monotonic() + DEFAULT_LOAD_TIMEOUT_S
    with grpc.insecure_channel(f"unix:{socket_path(store)}", options=CLIENT_OPTIONS) as channel:
        health = MANAGEMENT.calls(channel)["GetHealth"]
        while True:
            try:
                answer = health(pb.HealthRequest(), timeout=_CALL_TIMEOUT_S)
            except grpc.RpcError as failure:
                raise from_status(failure) from None
            if all(model.state != LOADING for model in answer.models) or time.monotonic() > deadline:
                return [from_message(ModelStatus, model) for model in answer.models]
            time.sleep(0.2)
