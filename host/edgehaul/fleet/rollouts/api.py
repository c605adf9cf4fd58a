"""Rollouts from Python."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Unpack

from edgehaul.common.paths import StrPath
from edgehaul.deploy.providers import open_releases
from edgehaul.device import Device
from edgehaul.fleet.rollouts import runner
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.fleet.rollouts.parts import RolloutPart
from edgehaul.fleet.rollouts.runner import OnDeviceProgress, RolloutResult
from edgehaul.release.keyword_types import PushKeywords
from edgehaul.release.keywords import from_keywords
from edgehaul.state.home import Home


def roll_out(
    devices: Sequence[Device],
    model: StrPath | Sequence[StrPath],
    options: RolloutOptions | None = None,
    *,
    on_progress: OnDeviceProgress = lambda *_: None,
    **keywords: Unpack[PushKeywords],
) -> RolloutResult:
    """Push `model` to canaries and then to batches. A failed gate undoes it, and is a state rather than an error.

    Several models switch together on each device.
    """
    home, names = Home.from_environment(), tuple(device.name for device in devices)
    models = [model] if isinstance(model, str | os.PathLike) else model
    with open_releases(models, from_keywords(keywords), home, for_many=True) as providers:
        parts = [RolloutPart(provider, names, options or RolloutOptions()) for provider in providers]
        return runner.roll_out(devices, parts, home, on_progress)
