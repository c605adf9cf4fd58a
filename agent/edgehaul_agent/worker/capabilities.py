"""What a back end can do on this machine."""

from __future__ import annotations

import platform
from dataclasses import replace

from edgehaul_agent.backends.protocol import Backend, ListsKernels, TestsItself
from edgehaul_agent.sensors import cpu
from edgehaul_core.errors import BackendError
from edgehaul_core.messages import Capabilities, DeviceSettings, KernelList


def capabilities_of(backend: Backend, settings: DeviceSettings) -> Capabilities:
    """The back end's own answer, with the facts of the processor that it runs on."""
    capabilities = backend.probe(settings)
    if isinstance(backend, TestsItself):
        backend.self_test(settings)
    return replace(capabilities, machine=platform.machine(), cpu_features=cpu.features())


def kernels_of(backend: Backend, settings: DeviceSettings, capabilities: Capabilities) -> KernelList:
    if not isinstance(backend, ListsKernels):
        reason = f"the {capabilities.backend} back end cannot list its kernels"
        return KernelList(capabilities.runtime, unlisted_reason=reason)
    try:
        return KernelList(capabilities.runtime, backend.kernels(settings))
    except BackendError as error:
        return KernelList(capabilities.runtime, unlisted_reason=error.message)
