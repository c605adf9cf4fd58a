"""A connection to a device's agent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import grpc

from edgehaul.home import Home
from edgehaul.inventory import DeviceConfig
from edgehaul.reaching import local
from edgehaul.reaching.client import AgentClient
from edgehaul_core.wire.services import CLIENT_OPTIONS


@dataclass(frozen=True)
class Link:
    """`endpoint` is a gRPC target that reaches the agent from this host, where there is one."""

    client: AgentClient
    endpoint: str | None


@contextmanager
def open_link(config: DeviceConfig, home: Home, *, start: bool) -> Iterator[Link]:
    endpoint = local.endpoint_of(home.store_of(config.name), start=start)
    with grpc.insecure_channel(endpoint, options=CLIENT_OPTIONS) as channel:
        yield Link(AgentClient(channel), endpoint)
