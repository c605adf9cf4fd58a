"""Rolling a release out to devices."""

from __future__ import annotations

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from edgehaul.common.parallel import Outcome
from edgehaul.common.progress import Progress
from edgehaul.deploy.deployment import Deployment
from edgehaul.device import Device
from edgehaul.fleet.rollouts.device_actions import DeviceMember
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.fleet.rollouts.records import Rollout, Step
from edgehaul.fleet.rollouts.state_machine import RolloutStateMachine
from edgehaul.release.device_context import this_user
from edgehaul.release.provider import ReleaseProvider
from edgehaul.state.home import Home
from edgehaul_core.errors import UsageError

OnDeviceProgress = Callable[[str, Progress], None]


@dataclass(frozen=True)
class RolloutResult:
    """A device's outcome has a value if it serves the new release, and an error if it does not."""

    rollout: Rollout
    outcomes: list[Outcome[Deployment]]


def roll_out(
    devices: Sequence[Device],
    provider: ReleaseProvider,
    options: RolloutOptions,
    home: Home,
    on_progress: OnDeviceProgress,
) -> RolloutResult:
    """Raises only for what no device is to blame for, such as a file that is no model.

    With the same release and the same devices, this finishes a rollout that was interrupted. So pass them all:
    those that serve the release already are left as they are.
    """
    names = [device.name for device in devices]
    if not names or len(set(names)) < len(names):
        raise UsageError("a rollout needs at least one device, and each only once")
    source, steps = provider.source_file(), tuple(map(Step, names))
    fresh = Rollout(secrets.token_hex(4), provider.name, source.path, source.digest, this_user(), time.time(), options)
    command = json.dumps([provider.name, provider.identity(), sorted(names)])
    journal = RolloutStore(home)
    with ExitStack() as held:
        key = hashlib.sha256(command.encode()).hexdigest()
        rollout = held.enter_context(journal.conducting(key, replace(fresh, steps=steps)))
        members = {
            device.name: held.enter_context(
                closing(DeviceMember(device, provider, rollout.id, partial(on_progress, device.name)))
            )
            for device in devices
        }
        return RolloutResult(*RolloutStateMachine(journal, replace(rollout, options=options), members).run())
