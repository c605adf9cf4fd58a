"""Why AscendCL cannot be used on this machine, and the cure."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Optional

from edgehaul_agent.backends.ascend.codes import DRIVER_HINT
from edgehaul_agent.permissions import access_hint
from edgehaul_core.ascend.toolkit import Toolkit, toolkit_roots
from edgehaul_core.errors import BackendError, DriverAccessError, DriverError, EdgehaulError

DEVICE_FOLDER = Path("/dev")

_SHARED_NODES = ("davinci_manager", "devmm_svm", "hisi_hdc")
_DRIVER_LIBRARIES = ("libascend_hal", "libdrv", "libdcmi", "libdevmmap")
_MISSING_LIBRARY = re.compile(r"^([^/:\s]+): cannot open shared object file")


def no_runtime(toolkit: Optional[Toolkit]) -> BackendError:
    message = f"CANN is not installed in any of {', '.join(map(str, toolkit_roots()))}"
    return BackendError(
        f"the CANN in {toolkit.root} has no AscendCL library" if toolkit else message,
        hint="Install Huawei's CANN toolkit or nnrt package on the device, or link ~/Ascend/cann to where it is. "
        "To try an .om without an NPU, use --backend ascend-sim.",
    )


def unloadable(toolkit: Toolkit, error: OSError) -> BackendError:
    message = f"the AscendCL in {toolkit.root} cannot be loaded: {error}"
    missing = _MISSING_LIBRARY.match(str(error))
    if missing is None:
        return BackendError(message, hint="Install the CANN package that was built for this processor and system.")
    if missing[1].startswith(_DRIVER_LIBRARIES):
        return DriverError(f"the Ascend driver is missing: AscendCL needs its {missing[1]}", hint=DRIVER_HINT)
    return BackendError(message, hint=f"Install CANN again, or add the folder of {missing[1]} to /etc/ld.so.conf.d.")


def require_permission() -> None:
    """The runtime reports a closed device file only as an internal error of the driver."""
    chips = _chip_nodes()
    closed = [node for node in (DEVICE_FOLDER / name for name in _SHARED_NODES) if node.exists() and not _usable(node)]
    # Device indices count the chips that can be opened, so one of those is enough.
    if not any(map(_usable, chips)):
        closed += chips
    if closed:
        raise DriverAccessError(
            f"the agent's user may not open {', '.join(map(str, closed))}", hint=access_hint(closed)
        )


def explain(error: EdgehaulError) -> BackendError:
    """For a failure to reach any chip."""
    if _chip_nodes():
        return DriverError(error.message, hint=error.hint)
    return DriverError(
        f"the Ascend driver shows no chip, as there is no {DEVICE_FOLDER}/davinci0 or the like; {error.message}",
        hint=f"{DRIVER_HINT} A container must be given the /dev/davinci* files.",
    )


def _chip_nodes() -> list[Path]:
    return sorted(DEVICE_FOLDER.glob("davinci[0-9]*"))


def _usable(node: Path) -> bool:
    return os.access(node, os.R_OK | os.W_OK)
