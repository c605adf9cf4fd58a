"""The `ascend` back end: `.om` models on Huawei's NPUs, through AscendCL."""

from __future__ import annotations

from contextlib import ExitStack
from ctypes import c_int, c_void_p

from edgehaul_agent.backends.ascend import diagnosis
from edgehaul_agent.backends.ascend.buffers import Context
from edgehaul_agent.backends.ascend.codes import DRIVER_HINT
from edgehaul_agent.backends.ascend.library import Acl, open_runtime
from edgehaul_agent.backends.ascend.model import AscendModel
from edgehaul_agent.backends.ascend.signatures import RUN_MODE_DEVICE
from edgehaul_agent.backends.protocol import LoadInputs
from edgehaul_core.errors import BackendError, DriverError, EdgehaulError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import Capabilities, DeviceSettings


def probe(settings: DeviceSettings) -> Capabilities:
    """Sets no device: the reset that must follow would take any loaded model with it."""
    acl = open_runtime()
    try:
        count = acl.fetch("aclrtGetDeviceCount").value
    except EdgehaulError as error:
        raise diagnosis.explain(error) from error
    if count == 0:
        raise diagnosis.explain(BackendError("AscendCL counts no device", hint=DRIVER_HINT))
    if not 0 <= settings.device_index < count:
        raise DriverError(
            f"there is no Ascend device {settings.device_index}: AscendCL counts {count}",
            hint=f"Set device_index to a number from 0 to {count - 1}. It is not npu-smi's card number.",
        )
    soc = (acl.raw("aclrtGetSocName") or b"").decode(errors="replace") or settings.soc
    if not soc:
        raise BackendError(acl.error("aclrtGetSocName").message, hint="Name the chip as `soc` in the device file.")
    return Capabilities("ascend", ("om",), _runtime(acl), soc=soc, accelerator=soc)


def set_device(settings: DeviceSettings) -> AscendDevice:
    return AscendDevice(open_runtime(), settings.device_index)


class AscendDevice:
    def __init__(self, acl: Acl, index: int) -> None:
        self._provider, self._index = _runtime(acl), index
        with ExitStack() as undo:
            acl.call("aclrtSetDevice", index)
            undo.callback(acl.release, "aclrtResetDevice", index)
            handle = c_void_p()
            acl.call("aclrtCreateContext", handle, index)
            undo.callback(acl.release, "aclrtDestroyContext", handle)
            self._context = Context(acl, handle, acl.fetch("aclrtGetRunMode").value == RUN_MODE_DEVICE)
            self._undo = undo.pop_all()

    def load(self, files: LoadInputs, options: RunOptions) -> AscendModel:
        return AscendModel(self._context, files, self._provider, self._index)

    def reset(self) -> None:
        """Releases what this process holds on the chip. Other processes' models go on."""
        self._undo.close()


def _runtime(acl: Acl) -> str:
    parts = (c_int(), c_int(), c_int())
    acl.call("aclrtGetVersion", *parts)
    interface = "AscendCL " + ".".join(str(part.value) for part in parts)
    return f"{interface} of CANN {acl.toolkit.version}" if acl.toolkit.version else interface
