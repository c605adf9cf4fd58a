"""Telling a device to follow a registry's tag, by a call or through a bundle."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from edgehaul.common.paths import StrPath
from edgehaul_core.errors import NotFoundError, UsageError
from edgehaul_core.messages import DeviceSettings, Following, Metrics
from edgehaul_core.registry.address import Login, OciReference
from edgehaul_core.registry.subscription import DEFAULT_INTERVAL_S, Enrolment, Subscription

if TYPE_CHECKING:
    from edgehaul.client.agent import AgentClient
    from edgehaul.state.home import Home

FIRST_POLL_PATIENCE_S = 15.0
_LOOK_INTERVAL_S = 0.1


def subscription_for(
    home: Home,
    address: str,
    *,
    keys: Sequence[StrPath] = (),
    interval_s: float = DEFAULT_INTERVAL_S,
    plain_http: bool = False,
    registry_ca: StrPath | None = None,
    username: str | None = None,
    password: str | None = None,
    backend: str = "cpu",
    settings: DeviceSettings | None = None,
) -> Subscription:
    """By default with this host's public key, and the user's Docker login for that registry."""
    from edgehaul.registry.docker_credentials import login_for, read_authority
    from edgehaul.registry.signing import public_key, read_public_keys

    place = OciReference.parse(address)
    if (username is None) != (password is None) or "" in (username, password):
        raise UsageError("a login takes both a user name and a password", hint="Pass --username and --password-stdin.")
    if username is None:
        login = login_for(place, plain_http=plain_http, registry_ca=registry_ca)
    else:
        login = Login(username, password, read_authority(registry_ca), plain_http)
    trusted = read_public_keys(keys) or [public_key(home)]
    return Subscription(str(place), tuple(trusted), float(interval_s), login, backend, settings or DeviceSettings())


def enrolment_for(subscriptions: Sequence[Subscription], metrics: Metrics | None) -> Enrolment | None:
    """For a bundle; None if it is to enrol nothing."""
    enrolment = Enrolment(tuple(subscriptions), metrics)
    return None if enrolment == Enrolment() else enrolment


def follow(client: AgentClient, subscription: Subscription) -> Following:
    """How the device stands after its first poll, or after a short wait. In every state, it goes on following."""
    status, deadline = client.follow(subscription), time.monotonic() + FIRST_POLL_PATIENCE_S
    while not status.polled and time.monotonic() < deadline:
        time.sleep(_LOOK_INTERVAL_S)
        found = [each for each in following(client) if each.address == status.address]
        if not found:
            raise NotFoundError(f"somebody has just made the device unfollow {status.address}")
        (status,) = found
    return status


def unfollow(client: AgentClient, address: str | None = None) -> list[Following]:
    """End that subscription, or all, and return how they last stood. The models stay."""
    return client.unfollow(None if address is None else str(OciReference.parse(address)))


def following(client: AgentClient) -> list[Following]:
    return list(client.health().following)
