"""The host's side of the Claim call."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import grpc

from edgehaul_core.errors import UnreachableError
from edgehaul_core.wire import agent_pb2 as pb

_RELEASE_TIMEOUT_S = 2.0


class ClaimHandle:
    """A rollout's claim on one model of one device. It lasts until `release`, or until the connection ends."""

    def __init__(self, call: Any, request: pb.ClaimRequest) -> None:
        self._released = threading.Event()
        # There is no deadline: a rollout lasts as long as its soaks, and keep-alive pings detect a dead peer.
        self._call = call(self._requests(request))
        self._call.add_done_callback(lambda _: self._released.set())
        if next(self._call, None) is None:
            raise UnreachableError("the agent stopped before it granted the claim")

    @property
    def held(self) -> bool:
        return not self._released.is_set()

    def require(self) -> None:
        if not self.held:
            raise UnreachableError("the connection to the agent was lost")

    def release(self) -> None:
        """Release the claim and wait for the agent to confirm, so that the next command finds the model free."""
        self._released.set()
        with suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
            self._call.exception(_RELEASE_TIMEOUT_S)
        self._call.cancel()

    def _requests(self, request: pb.ClaimRequest) -> Iterator[pb.ClaimRequest]:
        yield request
        self._released.wait()
