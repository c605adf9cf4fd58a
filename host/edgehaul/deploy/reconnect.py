"""Repeats work on a device after its connection was cut."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from edgehaul.client.agent import AgentClient
from edgehaul.client.connection import Connector
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.release.device_context import DeviceContext
from edgehaul_core.cancellation import KeepGoing, always
from edgehaul_core.errors import CancelledError, ConflictError, EdgehaulError, GateFailedError, UnreachableError

T = TypeVar("T")
MAX_CUTS, MAX_RESTARTS = 5, 2
"""So many cuts, or restarts of the agent, end the work unless a transfer gets further in between."""


class Reconnector:
    """Waits up to `limit_s` after each cut. It does not wait for a device that it never reached, or has given up on.

    The work must report through `on_progress`, which tells a flaky link from work that never gets anywhere.
    gRPC hides a cut that falls between two calls, but a rollout's claims end with it, which `lost_claims` says.
    """

    def __init__(
        self,
        connector: Connector,
        limit_s: float,
        on_progress: OnProgress,
        *,
        connect: Callable[[], DeviceContext] | None = None,
        lost_claims: Callable[[], bool] = lambda: False,
        keep_going: KeepGoing = always,
    ) -> None:
        self._connector = connector
        self._limit_s = limit_s
        self._report = on_progress
        self._connect = connect or (lambda: DeviceContext.of(connector))
        self._lost_claims = lost_claims
        self._keep_going = keep_going
        self._client: AgentClient | None = None
        self._fewest_left_bytes: dict[str, float] = {}
        self._cuts = self._restarts = 0

    def on_progress(self, progress: Progress) -> None:
        left_bytes = progress.total_bytes - progress.sent_bytes
        if progress.total_bytes and left_bytes < self._fewest_left_bytes.get(progress.step, math.inf):
            self._fewest_left_bytes[progress.step] = left_bytes
            self._cuts = self._restarts = 0
        self._report(progress)

    def run(self, action: Callable[[DeviceContext], T]) -> T:
        """`action` must be safe to repeat. Closing the device ends the waiting at once."""
        if not self._keep_going():
            raise CancelledError("the work was interrupted")
        is_open = self._connector.until_closed()

        def keep_going() -> bool:
            return is_open() and self._keep_going()

        client = self._client or self._reach(keep_going)
        self._cuts = self._restarts = 0
        while True:
            self._client = client
            try:
                client = self._connector.link().client
                return action(self._connect())
            except (UnreachableError, ConflictError) as cut:
                if not (self._limit_s and keep_going() and self._is_cut(client, cut)):
                    raise
                self._client = None
                client = self._reconnect(client, cut, keep_going)

    def _is_cut(self, client: AgentClient, error: EdgehaulError) -> bool:
        """If the agent still answers, an UnreachableError is about a registry."""
        return self._lost_claims() or (isinstance(error, UnreachableError) and _is_silent(client))

    def _reach(self, keep_going: KeepGoing) -> AgentClient:
        """A connection that earlier work left open may be dead, and does not show that the device is there."""
        client = self._connector.link().client
        return self._connector.reconnect(0, keep_going).client if _is_silent(client) else client

    def _reconnect(self, lost: AgentClient, cut: EdgehaulError, keep_going: KeepGoing) -> AgentClient:
        self._report(Progress(f"the connection was cut; reconnecting for up to {self._limit_s:g} s"))
        try:
            client = self._connector.reconnect(self._limit_s, keep_going).client
        except UnreachableError as error:
            if not keep_going():
                raise
            message = f"{cut.message}, and the device was not back within {self._limit_s:g} s: {error.message}"
            raise UnreachableError(message, hint=error.hint) from error
        self._cuts += 1
        self._restarts += client.greeting.pid != lost.greeting.pid
        if self._restarts >= MAX_RESTARTS:
            # The device answers, so a rollout must not take it for an absent one and go on to the next.
            message = f"the agent died {self._restarts} times in a row, perhaps because of this release"
            raise GateFailedError(message, hint="`deploy list` shows what serves; see also `deploy logs`.") from cut
        if self._cuts >= MAX_CUTS:
            raise UnreachableError(
                f"the connection was cut {self._cuts} times with no progress: {cut.message}"
            ) from cut
        self._report(Progress("reconnected; resuming"))
        return client


def _is_silent(client: AgentClient) -> bool:
    with suppress(UnreachableError):
        if not client.broken:
            client.hello()
            return False
    return True
