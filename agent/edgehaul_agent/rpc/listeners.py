"""The agent's listeners (Unix sockets, mutual-TLS port and inference ports), their access rules, and metrics export."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional

import grpc

from edgehaul_agent.components import AgentComponents
from edgehaul_agent.health import assess
from edgehaul_agent.rpc.admission import THREADS, CallLimits, largest_message_bytes
from edgehaul_agent.rpc.builder import Builder
from edgehaul_agent.rpc.client_socket import ClientSocket
from edgehaul_agent.rpc.inference import Inference
from edgehaul_agent.rpc.management import Management
from edgehaul_agent.rpc.measurement import MeasurementService
from edgehaul_agent.rpc.readiness import Readiness
from edgehaul_agent.rpc.server import Binding, Guard
from edgehaul_agent.rpc.shared_regions import SharedRegions
from edgehaul_agent.serving.supervisor import STOP_GRACE_S
from edgehaul_client import client_socket_of
from edgehaul_core.endpoint import socket_path
from edgehaul_core.errors import AccessDeniedError, ConflictError, EdgehaulError, as_expected
from edgehaul_core.messages import Health, Metrics, Network
from edgehaul_core.pki.clients import OWNER, Client
from edgehaul_core.wire.services import BUILDER, HEALTH, INFERENCE, MANAGEMENT, MEASUREMENT, SERVER_OPTIONS

if TYPE_CHECKING:
    from edgehaul_agent.metrics.exporters import Exports

log = logging.getLogger(__name__)

_DIRECT, _INFERENCE, _HTTP, _CLIENTS = "direct port", "inference port", "HTTP port", "client socket"
_LISTENERS = (_DIRECT, _INFERENCE, _HTTP, _CLIENTS)
_Close = Callable[[], object]
_SOCKET_ONLY = {"GetNetwork", "SetNetwork", "RequestCertificate"}
_RETRY_S = 5.0


class Listeners:
    """A context manager. The owner-only socket is always open; the ports follow the stored network settings.

    A port that cannot be opened at start is reported as a health fault and retried, because at boot its address may not
    have been assigned yet.
    """

    def __init__(self, parts: AgentComponents, store: Path) -> None:
        self.faults: dict[str, str] = {}
        self._parts = parts
        self._builder = Builder(parts.blobs)
        self._measurement = MeasurementService(parts)
        self._regions = SharedRegions()
        self._store = store
        self._sockets: list[grpc.Server] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._open: dict[str, tuple[object, _Close]] = {}
        self._exports: Optional[Exports] = None

    def __enter__(self) -> Listeners:
        self._restore()
        self._clients = self._open_client_socket()
        self._open_socket()
        threading.Thread(target=self._retry, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed.set()
            self._clients.close()
            closers = [*map(_closer, self._sockets), *(close for _, close in self._open.values())]
            if self._exports:
                self._exports.restore(Metrics())
        # Together, so that they share one grace period.
        closing = [threading.Thread(target=close) for close in closers]
        for thread in closing:
            thread.start()
        for thread in closing:
            thread.join()

    def configure(self, network: Network) -> None:
        """Apply and save `network`, or raise and keep the current settings."""
        identity = self._parts.identity
        network, expires_unix_s = identity.completed(network), identity.expiry_of(network)
        try:
            with self._lock:
                for listener in _LISTENERS:
                    self._apply(listener, network)
                if exports := self._exports_for(network):
                    exports.apply(network.metrics or Metrics())
                if network != identity.network:
                    identity.remember(network, expires_unix_s)
        finally:
            self._restore()

    def _retry(self) -> None:
        while not self._closed.wait(_RETRY_S):
            if self.faults or (self._exports and self._exports.failing):
                self._restore()
            with self._lock, suppress(EdgehaulError, OSError):
                if not (self._closed.is_set() or socket_path(self._store).exists()):
                    self._open_socket()
                if not (self._closed.is_set() or self._clients.is_in_place):
                    removed, self._clients = self._clients, self._open_client_socket()
                    removed.close()

    def _open_client_socket(self) -> ClientSocket:
        path = Path(client_socket_of(str(socket_path(self._store))))
        return ClientSocket(path, self._parts.router, self._parts.attachments)

    def _open_socket(self) -> None:
        """Open the Unix socket, or reopen it after a temporary-file cleaner removed it. Open calls continue."""
        address = f"unix:{socket_path(self._store)}"
        self._sockets.append(self._listen(address, _anyone, manage=True, regions=self._regions))

    def _restore(self) -> None:
        faults = {}
        with self._lock:
            for listener in () if self._closed.is_set() else _LISTENERS:
                try:
                    self._apply(listener, self._parts.identity.network)
                except (EdgehaulError, OSError) as error:
                    faults[listener] = f"the {listener} is closed: {as_expected(error).message}"
            self.faults = faults
            network = self._parts.identity.network
            if not self._closed.is_set() and (exports := self._exports_for(network)):
                exports.restore(network.metrics or Metrics())

    def _exports_for(self, network: Network) -> Optional[Exports]:
        if network.metrics and self._exports is None:
            from edgehaul_agent.metrics.exporters import Exports

            self._exports = Exports(self._parts.identity.device_id, self._health)
        return self._exports

    def _health(self) -> Health:
        return assess(self._parts, self.faults.values())

    def _apply(self, listener: str, network: Network) -> None:
        address = {
            _DIRECT: network.direct_address,
            _INFERENCE: network.inference_address,
            _HTTP: network.http_address,
            _CLIENTS: network.client_socket,
        }[listener]
        wanted = (address, network.certificate, network.authority) if listener == _DIRECT else address
        if listener in self._open:
            if self._open[listener][0] == wanted:
                return
            self._open.pop(listener)[1]()
        if address:
            self._open[listener] = (wanted, self._start(listener, address, network))
            log.info("the %s is open at %s", listener, address)

    def _start(self, listener: str, address: str, network: Network) -> _Close:
        if listener == _CLIENTS:
            return ClientSocket(Path(address), self._parts.router, self._parts.attachments, shared=True).close
        if listener == _HTTP:
            from edgehaul_agent.rpc.http_port import open_http_port

            return partial(open_http_port(address, self._parts.router, self._parts.attachments).close, STOP_GRACE_S)
        if listener == _INFERENCE:
            return _closer(self._listen(address, _anyone, manage=False))
        pair = (self._parts.identity.key(), (network.certificate or "").encode())
        tls = grpc.ssl_server_credentials([pair], (network.authority or "").encode(), require_client_auth=True)
        return _closer(self._listen(address, self._clients_only, manage=True, tls=tls))

    def _listen(
        self,
        address: str,
        guard: Guard,
        *,
        manage: bool,
        tls: Optional[grpc.ServerCredentials] = None,
        regions: Optional[SharedRegions] = None,
    ) -> grpc.Server:
        servicers = {INFERENCE: Inference(self._parts.router, regions), HEALTH: Readiness(self._parts.router)}
        if manage:
            servicers |= {
                MANAGEMENT: Management(self._parts, self),
                BUILDER: self._builder,
                MEASUREMENT: self._measurement,
            }
        limits = CallLimits()
        handlers = [Binding(service, servicer, guard, limits).handler() for service, servicer in servicers.items()]
        options = {**dict(SERVER_OPTIONS), "grpc.max_receive_message_length": largest_message_bytes()}
        server = grpc.server(
            ThreadPoolExecutor(THREADS, thread_name_prefix="rpc"), handlers, options=[*options.items()]
        )
        try:
            # Older releases of gRPC return 0 where newer ones raise.
            bound = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
        except RuntimeError:
            bound = 0
        if not bound:
            raise ConflictError(f"the agent cannot listen on {address}", hint="Choose a port that is free there.")
        server.start()
        return server

    def _clients_only(self, method: str, context: grpc.ServicerContext) -> None:
        names: Any = context.auth_context().get("x509_subject_alternative_name", ())
        client = Client.among(name.decode(errors="replace") for name in names)
        if client is None:
            raise AccessDeniedError("this certificate is not a client's")
        if client.serial in self._parts.identity.revoked:
            raise AccessDeniedError("this access was revoked", hint="Ask the fleet's owner to grant it again.")
        if method in _SOCKET_ONLY:
            raise AccessDeniedError("ports and certificates are changed over SSH alone")
        if method == "Revoke" and client.role != OWNER:
            raise AccessDeniedError("only the fleet's owner can revoke access")


def _closer(server: grpc.Server) -> _Close:
    return lambda: server.stop(STOP_GRACE_S).wait()


def _anyone(method: str, context: grpc.ServicerContext) -> None:
    """Allow every call: the socket is protected by its folder's permissions, and the user chose to open the port."""
