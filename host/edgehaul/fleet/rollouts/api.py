"""Rollouts from Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from edgehaul.common.paths import StrPath
from edgehaul.deploy.providers import open_release
from edgehaul.device import Device
from edgehaul.fleet.rollouts import runner
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.fleet.rollouts.runner import OnDeviceProgress, RolloutResult
from edgehaul.release.keyword_types import PushKeywords
from edgehaul.release.keywords import from_keywords
from edgehaul.state.home import Home


def roll_out(
    devices: Sequence[Device],
    model: StrPath,
    options: RolloutOptions | None = None,
    *,
    on_progress: OnDeviceProgress = lambda *_: None,
    **keywords: Unpack[PushKeywords],
) -> RolloutResult:
    """Push `model` to canaries and then to batches. A failed gate undoes it, and is a state rather than an error."""
    home = Home.from_environment()
    with open_release(model, from_keywords(keywords), home, for_many=True) as provider:
        return runner.roll_out(devices, provider, options or RolloutOptions(), home, on_progress)
