"""A connection to a device's agent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import grpc

from edgehaul.home import Home
from edgehaul.inventory import DeviceConfig
from edgehaul.reaching import local
from edgehaul.reaching.client import AgentClient
from edgehaul_core.endpoint import is_listening
from edgehaul_core.errors import UnreachableError
from edgehaul_core.wire.services import CLIENT_OPTIONS


@dataclass(frozen=True)
class Link:
    """`endpoint` is a gRPC target that reaches the agent from this host, where there is one."""

    client: AgentClient
    endpoint: str | None


@contextmanager
def open_link(config: DeviceConfig, home: Home, *, start: bool) -> Iterator[Link]:
    store = home.store_of(config.name)
    with ExitStack() as resources:

        def attempt() -> Link:
            endpoint = local.endpoint_of(store, start=start)
            channel = resources.enter_context(grpc.insecure_channel(endpoint, options=CLIENT_OPTIONS))
            return Link(AgentClient(channel), endpoint)

        was_listening = is_listening(store)
        try:
            link = attempt()
        except UnreachableError:
            if not was_listening or is_listening(store):
                raise
            link = attempt()  # The agent was in the middle of dying.
        yield link
