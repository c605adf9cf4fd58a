"""The services' call paths, protocol versions and connection settings, on which both ends agree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf import descriptor_pb2

from edgehaul_core import __version__
from edgehaul_core.errors import VersionMismatchError
from edgehaul_core.messages import AgentInfo
from edgehaul_core.wire import agent_pb2, builder_pb2, health_pb2, inference_pb2, lab_pb2

PROTOCOL = 1
"""Grows only when a peer that lacks a change cannot be served; added fields and calls do not count."""
OLDEST_PROTOCOL = 1

MAX_MESSAGE_BYTES = 2**31 - 1
PING_INTERVAL_MS = 2000
PING_TIMEOUT_MS = 6000

_COMMON_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
)
CLIENT_OPTIONS = (
    *_COMMON_OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.keepalive_time_ms", PING_INTERVAL_MS),
    # The first notices a cut link, the second a frozen peer whose kernel still acknowledges.
    ("grpc.keepalive_timeout_ms", PING_TIMEOUT_MS),
    ("grpc.http2.ping_timeout_ms", PING_TIMEOUT_MS),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    # A shared pool would hand a new channel the back-off of one that failed.
    ("grpc.use_local_subchannel_pool", 1),
)
SERVER_OPTIONS = (
    *_COMMON_OPTIONS,
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", PING_INTERVAL_MS // 2),
    ("grpc.http2.max_ping_strikes", 0),
    # Frees what a vanished host held.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
)
INFERRING = frozenset({"ModelInfer", "ModelStreamInfer"})
"""The methods whose messages the agent handles as bytes, so that protobuf does not copy the tensors."""
NOT_LIVE = ("edgehaul-live", "0")
"""The metadata of an inference that no application sent, such as that of `deploy run`."""
FORWARDED = ("edgehaul-forwarded", "1")
"""The metadata of a call that `deploy forward` relays. Its caller is not the user who owns the connection."""


@dataclass(frozen=True)
class Method:
    """`kind` is gRPC's word for the call's shape, such as unary_stream."""

    name: str
    kind: str
    request: Any
    response: Any


@dataclass(frozen=True)
class Service:
    """The one service of a generated module, under the name by which it is called."""

    name: str
    module: Any

    def calls(self, channel: Any) -> dict[str, Any]:
        """A client's callable for each method."""
        return {
            method.name: getattr(channel, method.kind)(
                f"/{self.name}/{method.name}", method.request.SerializeToString, method.response.FromString
            )
            for method in self.methods()
        }

    def methods(self) -> Iterator[Method]:
        (service,) = self.module.DESCRIPTOR.services_by_name.values()
        (declared,) = descriptor_pb2.FileDescriptorProto.FromString(self.module.DESCRIPTOR.serialized_pb).service
        for method, flags in zip(service.methods, declared.method):
            sides = ("stream" if flag else "unary" for flag in (flags.client_streaming, flags.server_streaming))
            request, response = (getattr(self.module, kind.name) for kind in (method.input_type, method.output_type))
            yield Method(method.name, "_".join(sides), request, response)


MANAGEMENT = Service("edgehaul.v1.Agent", agent_pb2)
BUILDER = Service("edgehaul.v1.Builder", builder_pb2)
INFERENCE = Service("inference.GRPCInferenceService", inference_pb2)
MEASUREMENT = Service("edgehaul.v1.Lab", lab_pb2)
HEALTH = Service("grpc.health.v1.Health", health_pb2)


def require_compatible(agent: AgentInfo) -> None:
    """On the host: raise VersionMismatchError, saying which side to upgrade."""
    versions = (
        f"the agent is version {agent.version} (protocol {agent.protocol}) "
        f"and this host is {__version__} (protocol {PROTOCOL})"
    )
    if agent.protocol < OLDEST_PROTOCOL:
        raise VersionMismatchError(versions, hint="Upgrade the agent with `deploy agent install`.")
    if agent.oldest_protocol > PROTOCOL:
        raise VersionMismatchError(versions, hint="Upgrade Edgehaul on this host.")
