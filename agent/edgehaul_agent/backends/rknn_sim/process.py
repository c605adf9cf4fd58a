"""Rockchip's simulator, in a child process on the Python of the `rknn` toolchain."""

from __future__ import annotations

import os
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from edgehaul_core.errors import BackendError, EdgehaulError, TimedOutError, UnsupportedModelError
from edgehaul_core.rockchip import toolkit_job
from edgehaul_core.rockchip.toolchain import TOOLCHAIN, VARIABLES
from edgehaul_core.rockchip.toolkit_job import PROGRAM, TIMEOUT_S, ToolkitJob
from edgehaul_core.tensors import Array, Tensors, TensorSpec

_EXIT_TIMEOUT_S = 10.0


@dataclass(frozen=True)
class InstalledToolkit:
    python: Path
    version: str

    @property
    def name(self) -> str:
        return f"Rockchip's simulator (rknn-toolkit2 {self.version})"


def find_toolkit() -> InstalledToolkit:
    """The toolchain that `deploy toolchain install` has put under this machine's `EDGEHAUL_HOME`."""
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    folder = Path(os.environ.get("EDGEHAUL_HOME") or f"{data}/edgehaul").expanduser() / "toolchains" / TOOLCHAIN
    record = next(folder.glob("set-apart/rknn_toolkit2-*.dist-info"), None)
    if record is None or not (folder / "bin/python").exists():
        raise BackendError(
            f"Rockchip's simulator is part of the {TOOLCHAIN} toolchain, which is not installed in {folder}",
            hint=f"If you accept Rockchip's RKNN SDK License, run `deploy toolchain install {TOOLCHAIN}` on the "
            "device's machine. A local device uses this host's toolchain.",
        )
    return InstalledToolkit(folder / "bin/python", record.stem.partition("-")[2])


class SimulatorProcess:
    """Builds the model as it starts. `inputs` and `outputs` are in the order of the job's ONNX model."""

    def __init__(
        self, toolkit: InstalledToolkit, job: ToolkitJob, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> None:
        self._inputs, self._outputs = inputs, outputs
        with ExitStack() as undo:
            # Beside the release's files, which the agent clears away even after it has killed the worker.
            scratch = undo.enter_context(tempfile.TemporaryDirectory(prefix=".simulator-", dir=Path(job.model).parent))
            self._folder = Path(scratch)
            job.write(self._folder)
            self._log = undo.enter_context((self._folder / "log").open("a+b", buffering=0))
            self._socket, theirs = socket.socketpair()
            undo.enter_context(self._socket).settimeout(TIMEOUT_S)
            with theirs:
                self._child = subprocess.Popen(
                    [toolkit.python, "-I", PROGRAM, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    cwd=scratch,
                    env={**os.environ, **VARIABLES, "HOME": scratch, "TMPDIR": scratch},
                    pass_fds=[theirs.fileno()],
                )
            undo.callback(self._child.wait, _EXIT_TIMEOUT_S)
            undo.callback(self._child.kill)
            self._exchange(b"", UnsupportedModelError, "build the model")
            self._undo = undo.pop_all()

    def run(self, inputs: Tensors) -> dict[str, Array]:
        toolkit_job.write_inputs(self._folder, 0, inputs, self._inputs)
        self._log.truncate(0)
        self._exchange(b".", BackendError, "run the model")
        return toolkit_job.read_outputs(self._folder, 0, self._outputs)

    def close(self) -> None:
        self._undo.close()

    def _exchange(self, request: bytes, failure: type[EdgehaulError], task: str) -> None:
        try:
            if request:
                self._socket.sendall(request)
            if self._socket.recv(1):
                return
        except socket.timeout:
            raise TimedOutError(
                f"Rockchip's simulator did not {task} within {TIMEOUT_S:g} s", hint="Try a smaller --input-shape."
            ) from None
        except ConnectionError:
            pass
        self._log.seek(0)
        cause = toolkit_job.cause_in(self._log.read().decode(errors="replace")) or "its process ended"
        raise failure(
            f"Rockchip's simulator could not {task}: {cause}",
            hint="`deploy compile -o MODEL.rknn` shows whether the toolkit takes the model at all.",
        )
