"""Opening and closing a device's ports, and setting its metrics, to match its file."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from edgehaul.client.agent import HELLO_TIMEOUT_S, AgentClient
from edgehaul.client.certificate_renewal import certified
from edgehaul.client.connection import DIRECT, SSH, TRY_DIRECT_S, Connector
from edgehaul.client.pki.authority import Authority
from edgehaul.client.ssh.config import resolve
from edgehaul.common.addresses import DIRECT_PORT, HostPort
from edgehaul.state.inventory import DeviceConfig
from edgehaul.state.inventory.metrics_keys import metrics_for
from edgehaul_core.errors import AccessDeniedError, ConfigError, ConflictError, UnreachableError
from edgehaul_core.http_common import is_loopback
from edgehaul_core.messages import Network

_PORTS_TRIED = 20


@dataclass(frozen=True)
class Ports:
    """`address` is the direct port's, if it responded. `reason` says why a wanted direct port is not open."""

    address: str | None = None
    reason: str | None = None


def configure_ports(connector: Connector, *, discover: bool, take_over: bool = False) -> Ports:
    """Apply the device file's port and metrics settings. With `discover`, a missing address defaults to the SSH host.

    A direct port stays open only if it responds. Another authority's port is left alone, unless `take_over` is set.
    """
    config = connector.config
    with connector.over_ssh() as link:
        client, before = link.client, link.client.network()
        network = replace(config.inference_listeners(before), metrics=metrics_for(config, before.metrics))
        candidates = _candidates(config, before) if discover or config.address else []
        if not candidates and (take_over or not _is_foreign(before, Authority(connector.home))):
            network = replace(network, direct_address=None)
        client.set_network(network)
        if not candidates:
            return Ports()
        try:
            return Ports(_open_direct(connector, client, network, candidates, take_over))
        except (UnreachableError, AccessDeniedError, ConflictError, ConfigError) as error:
            client.set_network(network)
            if config.transport == DIRECT:
                raise
            return Ports(reason=error.message)


def _is_foreign(network: Network, authority: Authority) -> bool:
    return bool(network.direct_address) and not (authority.exists and network.authority == authority.owner().authority)


def _candidates(config: DeviceConfig, before: Network) -> list[HostPort]:
    if config.transport == SSH or config.ssh is None:
        return []
    if config.address:
        return [config.direct_address]
    destination = resolve(config.ssh, config.ssh_config_path)
    if config.transport != DIRECT and not destination.route.is_direct:
        return []  # Behind a jump host or proxy, that address may belong to another machine as seen from here.
    ports = [HostPort.parse(before.direct_address).port] if before.direct_address else []
    return [HostPort(destination.host, port) for port in (*ports, *range(DIRECT_PORT, DIRECT_PORT + _PORTS_TRIED))]


def _open_direct(
    connector: Connector, client: AgentClient, network: Network, candidates: list[HostPort], take_over: bool
) -> str:
    authority, address = Authority(connector.home), candidates[0]
    if take_over or not _is_foreign(network, authority):
        address = _listen(client, certified(client, connector.config.name, authority, network), candidates)
    timeout_s = HELLO_TIMEOUT_S if connector.config.transport == DIRECT else TRY_DIRECT_S
    with connector.directly(replace(connector.config, address=str(address)), timeout_s, explain=True):
        return str(address)


def _listen(client: AgentClient, network: Network, candidates: list[HostPort]) -> HostPort:
    def attempt(address: HostPort) -> HostPort:
        # All interfaces, so that a new DHCP lease needs no change on the device.
        client.set_network(
            replace(network, direct_address=str(address if is_loopback(address.host) else replace(address, host="::")))
        )
        return address

    for address in candidates[:-1]:
        with suppress(ConflictError):
            return attempt(address)
    return attempt(candidates[-1])


def renew_access(connector: Connector, *, take_over: bool) -> str | None:
    """Renew the device's certificate and ports, and return its direct address if it has one."""
    connector.drop_link()
    if connector.config.is_local:
        client = connector.link().client
        client.set_network(connector.config.inference_listeners(client.network()))
        return None
    ports = configure_ports(connector, discover=False, take_over=take_over)
    if ports.reason:
        raise AccessDeniedError(f"the direct port does not work: {ports.reason}", hint="SSH still reaches it.")
    return ports.address
