"""Rolling releases out to devices."""

from __future__ import annotations

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from edgehaul.common.parallel import Outcome
from edgehaul.common.progress import Progress
from edgehaul.deploy.deployment import Deployment
from edgehaul.device import Device
from edgehaul.fleet.rollouts.device_actions import DeviceMember
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.fleet.rollouts.parts import RolloutPart, strictest
from edgehaul.fleet.rollouts.records import ModelStep, Rollout, RolloutModel, Step, with_models
from edgehaul.fleet.rollouts.state_machine import Canaries, RolloutStateMachine
from edgehaul.release.device_context import this_user
from edgehaul.state.home import Home
from edgehaul_core.errors import UsageError

OnDeviceProgress = Callable[[str, Progress], None]


@dataclass(frozen=True)
class RolloutResult:
    """A device's outcome has a value if it serves the new release, and an error if it does not."""

    rollout: Rollout
    outcomes: list[Outcome[Deployment]]


def roll_out(
    devices: Sequence[Device], parts: Sequence[RolloutPart], home: Home, on_progress: OnDeviceProgress
) -> RolloutResult:
    """Raises only for what no device is to blame for, such as a file that is no model.

    With the same releases and the same devices, this finishes a rollout that was interrupted. So pass them all:
    those that serve the releases already are left as they are.
    """
    names = [device.name for device in devices]
    if not names or len(set(names)) < len(names):
        raise UsageError("a rollout needs at least one device, and each only once")
    own = {name: [part for part in parts if name in part.devices] for name in names}
    command = "\n".join(json.dumps([p.provider.name, p.provider.identity(), sorted(p.devices)]) for p in parts)
    journal, fresh = RolloutStore(home), _fresh(parts, own)
    soaked = bool(fresh.options.soak_s)
    with ExitStack() as held:
        rollout = held.enter_context(journal.conducting(hashlib.sha256(command.encode()).hexdigest(), fresh))
        members = {
            device.name: held.enter_context(
                closing(DeviceMember(device, own[device.name], rollout.id, soaked, partial(on_progress, device.name)))
            )
            for device in devices
        }
        canaries = [Canaries(part.provider.name, part.devices, part.options.canary) for part in parts]
        machine = RolloutStateMachine(journal, replace(rollout, options=fresh.options), members, canaries)
        return RolloutResult(*machine.run())


def _fresh(parts: Sequence[RolloutPart], own: Mapping[str, Sequence[RolloutPart]]) -> Rollout:
    sources = [(part.provider.name, part.provider.source_file()) for part in parts if part.due]
    models = tuple(RolloutModel(name, source.path, source.digest) for name, source in sources)
    first, started = models[0], (this_user(), time.time(), strictest(parts))
    rollout = Rollout(
        secrets.token_hex(4), first.model, first.file, first.digest, *started, models=models if parts[1:] else None
    )
    steps = (with_models(rollout, Step(name), [ModelStep(part.provider.name) for part in own[name]]) for name in own)
    return replace(rollout, steps=tuple(steps))
