"""Finds and loads `librknnrt.so`, and turns its error codes into errors."""

from __future__ import annotations

import ctypes
import functools
import logging
import mmap
import os
import re
from pathlib import Path
from typing import Any

from edgehaul_agent.backends.rknn.api import ARGUMENTS
from edgehaul_core.errors import BackendError, DriverError, EdgehaulError, OutOfMemoryError, UnsupportedModelError
from edgehaul_core.rockchip.versions import GET_RUNTIME, runtime_name

log = logging.getLogger(__name__)

_FILE = "librknnrt.so"
_FOLDERS = ("~/.local/lib", "/usr/local/lib", "/usr/lib", "/usr/lib/aarch64-linux-gnu", "/usr/lib64")
_SEE_LOG = "`deploy logs` shows the runtime's own message."
_NEWER_DRIVER = "Upgrade the kernel, which holds the rknpu driver."
_CODES: dict[int, tuple[type[EdgehaulError], str, str]] = {
    -1: (BackendError, "the call failed", _SEE_LOG),
    -2: (BackendError, "the NPU timed out", "`dmesg` on the device shows the driver's message."),
    -3: (DriverError, "the NPU is unavailable", "Run `deploy doctor`."),
    -4: (OutOfMemoryError, "memory could not be allocated", "Lower --concurrency, or remove another model."),
    -5: (BackendError, "a parameter is invalid", _SEE_LOG),
    -6: (UnsupportedModelError, "the model is invalid", _SEE_LOG),
    -7: (BackendError, "the context is invalid", _SEE_LOG),
    -8: (BackendError, "an input is invalid", _SEE_LOG),
    -9: (BackendError, "an output is invalid", _SEE_LOG),
    -10: (DriverError, "the runtime and the driver do not match", _NEWER_DRIVER),
    -11: (UnsupportedModelError, "the driver cannot run this precompiled model", _NEWER_DRIVER),
    -12: (UnsupportedModelError, "the driver cannot run this level of optimization", _NEWER_DRIVER),
    -13: (UnsupportedModelError, "the model is for another chip", "Correct `soc` in the device file."),
}


def open_library() -> RknnLibrary:
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)), *_FOLDERS]
    for folder in folders:
        if os.path.isfile(path := os.path.expanduser(f"{folder}/{_FILE}")):  # noqa: PTH111, PTH113  These never raise.
            return _loaded(Path(path))
    raise BackendError(f"Rockchip's runtime {_FILE} is not in any of {', '.join(folders)}", hint=GET_RUNTIME)


@functools.cache
def _loaded(path: Path) -> RknnLibrary:
    return RknnLibrary(path)


class RknnLibrary:
    def __init__(self, path: Path) -> None:
        try:
            library = ctypes.CDLL(str(path))
            self._functions = {name: getattr(library, name) for name in ARGUMENTS}
        except (OSError, AttributeError) as error:
            raise BackendError(
                f"{path} cannot be used: {error}", hint=f"It is too old, or for another processor. {GET_RUNTIME}"
            ) from error
        for name, function in self._functions.items():
            function.restype, function.argtypes = ctypes.c_int, ARGUMENTS[name]
        self.name = runtime_name(_version_of(path))

    def call(self, name: str, *arguments: Any) -> None:
        if code := self._functions[name](*arguments):
            raise _error(name, code)

    def release(self, name: str, *arguments: Any) -> None:
        """For clearing up, where a failure must neither stop the rest nor hide the error that led here."""
        if code := self._functions[name](*arguments):
            log.warning("%s", _error(name, code).message)

    def query(self, context: Any, question: int, answer: Any) -> Any:
        """Fill in the structure `answer`, and return it."""
        self.call("rknn_query", context, question, ctypes.byref(answer), ctypes.sizeof(answer))
        return answer


def _version_of(path: Path) -> str:
    """The runtime tells its version only once it has a model, so this reads the banner that it would print."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = re.search(rb"librknnrt version: (\d+\.\d+\.\d+[\w-]{0,20})", content)
        return found[1].decode() if found else ""


def _error(name: str, code: int) -> EdgehaulError:
    kind, meaning, hint = _CODES.get(code, (BackendError, "an unknown error", _SEE_LOG))
    return kind(f"{name} failed with {code} ({meaning})", hint=hint)
