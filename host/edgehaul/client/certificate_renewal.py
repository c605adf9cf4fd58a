"""Keeps a device's certificate and its list of revoked clients up to date. Both need a connection over SSH."""

from __future__ import annotations

from dataclasses import replace

from edgehaul.client.agent import AgentClient
from edgehaul.client.pki import certificates
from edgehaul.client.pki.authority import RENEW_DAYS, Authority
from edgehaul.state.home import Home
from edgehaul_core.messages import Network


def certified(client: AgentClient, device: str, authority: Authority, network: Network) -> Network:
    """Send the device the revoked clients, then return `network` with a new certificate from `authority`."""
    client.revoke(authority.revoked_serials())
    certificate = authority.certify_device(device, client.signing_request())
    return replace(network, certificate=certificate, authority=authority.owner().authority)


def keep_up(client: AgentClient, device: str, home: Home) -> None:
    """If the device belongs to this host's authority: pass on revocations, and renew a certificate that is due."""
    authority, network = Authority(home), client.network()
    if not (authority.exists and network.certificate and network.authority == authority.owner().authority):
        return
    client.revoke(authority.revoked_serials())
    named = certificates.holder_of(certificates.parse(network.certificate))
    if named.casefold() == device.casefold() and certificates.days_left(network.certificate) < RENEW_DAYS:
        client.set_network(certified(client, device, authority, network))
