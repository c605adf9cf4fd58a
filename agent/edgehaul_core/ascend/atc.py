"""Running Huawei's `atc`, on the host or on a device."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from edgehaul_core.ascend.atc_failures import failure_of
from edgehaul_core.ascend.atc_options import OUTPUT_STEM, AtcOptions
from edgehaul_core.errors import CancelledError, TimedOutError

CANN_PAGE = "https://www.hiascend.com/software/cann"
WHERE_TO_GET = (
    f"atc comes with Huawei's CANN toolkit ({CANN_PAGE}), and needs no NPU. Install it on "
    "this host or on the device; set ASCEND_HOME_PATH if it is in an unusual place."
)
_POLL_S = 0.1
_READ_BYTES = 256 * 1024
# atc starts a pool of compilers, which a parent-death signal would miss. This ends their whole process group when
# our end of the pipe closes, even if this process is killed.
_TETHER = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -s KILL 0) & exec "$@" 3<&-'


def run_atc(
    program: Path, environment: Mapping[str, str], options: AtcOptions, folder: Path, wanted: Callable[[], bool]
) -> Path:
    """Build the model in `folder`, a temporary one that atc litters, and return the `.om` in it.

    atc and all that it started end at the options' deadline, or as soon as the result is not `wanted`.
    """
    with tempfile.TemporaryFile(dir=folder) as log:
        command = ["/bin/sh", "-c", _TETHER, "atc", str(program.absolute()), *options.arguments()]
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        ) as process:
            try:
                status = _wait(process, options.timeout_s, wanted)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        output = _tail(log)
    # A model that embeds host code is named like built_linux_aarch64.om.
    built = sorted(folder.glob(f"{OUTPUT_STEM}*.om"))
    if status or not built or "ATC run failed" in output:
        raise failure_of(output, status)
    return built[0]


def _wait(process: subprocess.Popen[bytes], timeout_s: float, wanted: Callable[[], bool]) -> int:
    deadline = time.monotonic() + timeout_s
    while True:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(_POLL_S)
        if not wanted():
            raise CancelledError("the build was cancelled, and atc was stopped")
        if time.monotonic() > deadline:
            raise TimedOutError(
                f"atc did not finish in {timeout_s:g} s, and was stopped",
                hint="Raise --atc-timeout. A board can take hours where a host with atc takes minutes.",
            )


def _tail(log: IO[bytes]) -> str:
    log.seek(max(log.seek(0, os.SEEK_END) - _READ_BYTES, 0))
    return log.read().decode(errors="replace")
