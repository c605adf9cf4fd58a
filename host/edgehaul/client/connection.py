"""Connects to a device's agent, choosing between a local socket, the direct port and SSH."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import grpc

from edgehaul.client import local
from edgehaul.client.agent import HELLO_TIMEOUT_S, AgentClient, Outputs
from edgehaul.client.local_inference import LocalInference
from edgehaul.client.prompts import Prompts
from edgehaul.state.home import Home
from edgehaul.state.inventory import DeviceConfig
from edgehaul.state.inventory.metrics_keys import metrics_for
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.endpoint import is_listening
from edgehaul_core.errors import AccessDeniedError, ConfigError, EdgehaulError, StorageError, UnreachableError
from edgehaul_core.tensors import Tensors
from edgehaul_core.wire.services import CLIENT_OPTIONS

if TYPE_CHECKING:
    import paramiko

# paramiko and cryptography are imported where they are needed: a local device needs neither.

log = logging.getLogger(__name__)

LOCAL, DIRECT, SSH = "local", "direct", "ssh"
TRY_DIRECT_S = 2.5
"""The direct port's time-out when SSH is a fallback. With SSH's time-out, a dead device fails in under 10 s."""
_FIRST_PAUSE_S, _LONGEST_PAUSE_S, _POLL_S = 0.2, 5.0, 0.05


@dataclass(frozen=True)
class AgentConnection:
    """`endpoint` is a gRPC target that reaches the agent from this host; there is none behind SSH."""

    client: AgentClient
    channel: grpc.Channel
    transport: str
    endpoint: str | None
    local: LocalInference | None = None


class Connector:
    """The connections to one device. Each opens on first use, and again after a failure or `close`."""

    def __init__(self, config: DeviceConfig, home: Home, prompts: Prompts, *, start: bool) -> None:
        self.config = config
        self.home = home
        self._prompts = prompts
        self._start = start
        self._closings = 0
        self._reconnecting = False
        self._lock = threading.RLock()
        self._link: AgentConnection | None = None
        self._link_resources = ExitStack()
        self._ssh: paramiko.Transport | None = None
        self._ssh_resources = ExitStack()

    def close(self) -> None:
        self._closings += 1
        if not self._reconnecting:  # A try holds the lock for seconds, and closes what it has opened.
            self._disconnect()

    def until_closed(self) -> Callable[[], bool]:
        """Return a function that is true until the next `close`.

        It is for cancelling work on this host, which closing the connection would not stop.
        """
        closings = self._closings
        return lambda: self._closings == closings

    def drop_link(self) -> None:
        with self._lock:
            self._link = None
            self._link_resources.close()

    def link(self) -> AgentConnection:
        with self._lock:
            if self._link and self._link.client.broken:
                self._disconnect()
            if self._link is None:
                try:
                    self._link = self._choose()
                except EdgehaulError:
                    self._disconnect()
                    raise
            return self._link

    def reconnect(self, limit_s: float, keep_going: KeepGoing) -> AgentConnection:
        """Try at least once, and start no try after `limit_s`. Raises at once when `keep_going` turns false."""
        deadline_s, pause_s, was_refused = time.monotonic() + limit_s, _FIRST_PAUSE_S, False
        while True:
            attempt = Future[AgentConnection]()
            threading.Thread(target=self._try_link, args=(attempt, keep_going), daemon=True).start()
            _wait(attempt, math.inf, keep_going)
            if (error := attempt.exception()) is None:
                return attempt.result()
            # An agent that comes back in the middle of a try can seem to refuse it, so only a second refusal counts.
            is_refused = not isinstance(error, UnreachableError)
            if (is_refused and was_refused) or (left_s := deadline_s - time.monotonic()) <= 0:
                raise error
            _wait(Future(), min(pause_s, left_s), keep_going)
            pause_s, was_refused = min(2 * pause_s, _LONGEST_PAUSE_S), is_refused

    def infer(self, name: str, inputs: Tensors, live: bool = True) -> Outputs:
        """An agent of this machine is reached through shared memory, and is started again if it has died."""
        link, closings = self.link(), self._closings
        if link.local is None or not live:
            return link.client.infer(name, inputs, live=live)
        try:
            return link.local.infer(name, inputs)
        except UnreachableError:
            if self._closings != closings:
                raise
        link = self.link()
        return (link.local or link.client).infer(name, inputs)

    def ssh(self) -> paramiko.Transport:
        if self.config.ssh is None:
            raise ConfigError("this needs SSH, and the device's file has no `ssh` key", hint="Add one.")
        from edgehaul.client.ssh.connection import connected

        with self._lock:
            if self._ssh is None or not self._ssh.is_active():
                self._ssh_resources.close()
                opening = connected(self.config.ssh, self.config.ssh_config_path, self._prompts)
                self._ssh = self._ssh_resources.enter_context(opening)
            return self._ssh

    @contextmanager
    def over_ssh(self, timeout_s: float = HELLO_TIMEOUT_S) -> Iterator[AgentConnection]:
        from edgehaul.client.ssh.tunnel import tunnel

        with (
            tunnel(self.ssh(), start=self._start) as target,
            grpc.insecure_channel(target, options=CLIENT_OPTIONS) as channel,
        ):
            yield AgentConnection(AgentClient(channel, timeout_s), channel, SSH, None)

    @contextmanager
    def directly(self, config: DeviceConfig, timeout_s: float, *, explain: bool) -> Iterator[AgentConnection]:
        """Connect to the direct port. With `explain`, a failure is diagnosed with a second connection."""
        from edgehaul.client import tls
        from edgehaul.client.pki.authority import Authority
        from edgehaul.client.pki.credentials import granted_to_us

        address, authority = config.direct_address, Authority(self.home)
        own = [authority.owner()] if authority.exists and not self.home.credentials else []
        held = [*own, *granted_to_us(self.home)]
        for credentials in held:
            with tls.open_channel(config.name, address, credentials) as channel:
                try:
                    client = AgentClient(channel, timeout_s / len(held))
                except UnreachableError:
                    continue
                if credentials in own and (serials := authority.revoked_serials()):
                    with _unless_disk_is_full():
                        client.revoke(serials)
                yield AgentConnection(client, channel, DIRECT, str(address))
                return
        raise tls.diagnose(config.name, address, held) if explain else UnreachableError(f"{address} does not answer")

    def _try_link(self, attempt: Future[AgentConnection], keep_going: KeepGoing) -> None:
        with self._lock:
            is_open, self._reconnecting = self.until_closed(), True
            try:
                if keep_going():
                    attempt.set_result(self.link())
            except Exception as error:  # noqa: BLE001  The thread that waits raises it.
                attempt.set_exception(error)
            self._reconnecting = False
            if not is_open():
                self._disconnect()

    def _disconnect(self) -> None:
        with self._lock:
            self._ssh = None
            # Close SSH first: on a dead link, that unblocks any thread that is stuck writing to it.
            self._ssh_resources.close()
            self.drop_link()

    def _choose(self) -> AgentConnection:
        config, keep = self.config, self._link_resources.enter_context
        if config.is_local:
            link = self._locally()
            _follow_file(link.client, config)
            return link
        can_tunnel = config.ssh is not None and config.transport != DIRECT
        spent_s = 0.0
        if config.address and config.transport != SSH:
            try:
                timeout_s = TRY_DIRECT_S if can_tunnel else HELLO_TIMEOUT_S
                return keep(self.directly(config, timeout_s, explain=not can_tunnel))
            except (UnreachableError, AccessDeniedError):
                if not can_tunnel:
                    raise
                spent_s = TRY_DIRECT_S
        link = keep(self.over_ssh(HELLO_TIMEOUT_S - spent_s))
        if link.client.greeting.certificate_expires_unix_s is not None:
            from edgehaul.client.certificate_renewal import keep_up

            with _unless_disk_is_full():
                keep_up(link.client, config.name, self.home)
        return link

    def _locally(self) -> AgentConnection:
        store = self.home.store_of(self.config.name)

        def attempt() -> AgentConnection:
            endpoint = local.endpoint_of(store, start=self._start, python=self.config.keys().get("python"))
            channel = self._link_resources.enter_context(grpc.insecure_channel(endpoint, options=CLIENT_OPTIONS))
            client = AgentClient(channel)
            inference = self._link_resources.enter_context(closing(LocalInference(client, endpoint)))
            return AgentConnection(client, channel, LOCAL, endpoint, inference)

        was_listening = is_listening(store)
        try:
            return attempt()
        except UnreachableError:
            if not was_listening or is_listening(store):
                raise
        return attempt()  # The agent was exiting during the first attempt.


def _wait(attempt: Future[AgentConnection], limit_s: float, keep_going: KeepGoing) -> None:
    deadline_s = time.monotonic() + limit_s
    while keep_going():
        if attempt.done() or time.monotonic() >= deadline_s:
            return
        wait([attempt], _POLL_S)
    raise UnreachableError("the connection to the agent was closed")


def _follow_file(client: AgentClient, config: DeviceConfig) -> None:
    """Apply the device file's ports and metrics settings to a local agent, as is done on every connection."""
    network = client.network()
    if (wanted := config.inference_listeners(network)) != network:
        with _logged(config, "ports"):
            client.set_network(wanted)
    if config.speaks_of_metrics:
        with _logged(config, "metrics"):
            client.set_network(replace(client.network(), metrics=metrics_for(config)))


@contextmanager
def _logged(config: DeviceConfig, settings: str) -> Iterator[None]:
    """A failure, such as a busy port, is only logged, so that it cannot lock the owner out."""
    try:
        yield
    except UnreachableError:
        raise
    except EdgehaulError as error:
        log.warning("%s keeps its %s as they were: %s", config.name, settings, error)


def _unless_disk_is_full() -> AbstractContextManager[None]:
    """Skip maintenance on a full disk, so that the owner can connect to free space. The next connection retries."""
    return suppress(StorageError)
