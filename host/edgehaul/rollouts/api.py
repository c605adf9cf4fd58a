"""Rollouts from Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgehaul.device import Device
from edgehaul.releasing.options import PushOptions, RegistryAccess, StrPath
from edgehaul.releasing.shipment import shipment_of
from edgehaul.rollouts import runner
from edgehaul.rollouts.options import RolloutOptions
from edgehaul.state.home import Home


def roll_out(
    devices: Sequence[Device],
    model: StrPath,
    options: RolloutOptions | None = None,
    push: PushOptions | None = None,
    *,
    keys: Sequence[StrPath] = (),
    plain_http: bool = False,
    authority: StrPath | None = None,
    on_progress: runner.OnDeviceProgress = lambda *_: None,
) -> runner.RolloutResult:
    """Push `model` to canaries and then to batches. A failed gate undoes it, and is a state rather than an error.

    An `oci://` address, and the keywords that go with one, are as for `Device.push`.
    """
    home, push = Home.from_environment(), push or PushOptions()
    access = RegistryAccess(keys, plain_http, authority)
    with shipment_of(model, replace(push, compile=push.compile.validated()), access, home, for_many=True) as shipment:
        return runner.roll_out(devices, shipment, options or RolloutOptions(), home, on_progress)
