"""What the watch on live traffic costs the direct path: a live client beside one that is not, on the same worker."""

from __future__ import annotations

import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

import edgehaul
import edgehaul_client
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_agent import control
from peers.checking import models
from peers.rounds import Row
from peers.throughput import compared_rates

PAGE = "live-traffic.md"
TARGET = 0.97


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder), Path(folder, "devices"))
        try:
            with edgehaul.Device(Inventory(home.devices).get("local"), home) as device:
                return [*_rates(device, "UltraFace", TARGET), *_rates(device, "MNIST", None)]
        finally:
            control.stop(home.store_of("local"))


def _rates(device: edgehaul.Device, name: str, target: float | None) -> list[Row]:
    """The second push is on probation, and has real samples to judge drift by."""
    model = models.MODELS[name]()
    for samples in (model.samples[:2], model.samples[:4]):
        device.push(model.path, name=name, inputs=samples)
    frames, endpoint = cycle(model.samples), device.status().agent.endpoint
    with edgehaul_client.connect(endpoint) as live, edgehaul_client.connect(endpoint, live=False) as unwatched:
        calls = {
            label: partial(lambda client: client.run(name, next(frames)), client)
            for label, client in (("ours", live), ("theirs", unwatched))
        }
        return list(compared_rates(name, calls, target, beside="`live=False`", rounds=41))
