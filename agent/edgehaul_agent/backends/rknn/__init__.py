"""The `rknn` back end: `.rknn` models on Rockchip's NPUs, through `librknnrt.so`."""

from __future__ import annotations

from edgehaul_agent.backends.protocol import LoadInputs
from edgehaul_agent.backends.rknn import board
from edgehaul_agent.backends.rknn.cores import CorePlan
from edgehaul_agent.backends.rknn.library import open_library
from edgehaul_agent.backends.rknn.model import RknnModel
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import Capabilities, DeviceSettings

OPENS_NO_DRIVER = True
"""The runtime opens the NPU only to load a model, so a probe looks at the driver's files."""


def probe(settings: DeviceSettings) -> Capabilities:
    board.require_driver()
    chip = board.chip(settings.soc)
    CorePlan.of(chip, settings.device_index)
    runtime = open_library().name
    return Capabilities("rknn", ("rknn",), runtime, soc=chip, run_options=("concurrency",), accelerator=f"{chip} NPU")


def set_device(settings: DeviceSettings) -> RknnDevice:
    return RknnDevice(CorePlan.of(board.chip(settings.soc), settings.device_index))


class RknnDevice:
    """A worker holds one model. Each further load is a copy of it for another lane, and shares its weights."""

    def __init__(self, cores: CorePlan) -> None:
        self._library, self._cores = open_library(), cores
        self._copies: list[RknnModel] = []

    def load(self, files: LoadInputs, options: RunOptions) -> RknnModel:
        self._copies = [copy for copy in self._copies if copy.is_loaded]
        lanes = options.concurrency or (1 if files.trace_folder else self._cores.lanes)
        mask = self._cores.mask_for(len(self._copies), lanes)
        self._copies.append(RknnModel(self._library, files, mask, lanes, next(iter(self._copies), None)))
        return self._copies[-1]

    def reset(self) -> None:
        """The runtime holds nothing but its models' contexts."""
