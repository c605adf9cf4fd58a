"""Huawei's profiler. It writes raw files, which only its `msprof` reads."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from edgehaul_agent.backends.ascend.codes import INVALID_FILE
from edgehaul_agent.backends.ascend.library import Acl
from edgehaul_agent.backends.ascend.signatures import PROFILER
from edgehaul_core.errors import BackendError

_LIBRARY = "libmsprofiler.so"
_PIPE_UTILISATION = 1
_API_CALLS, _TASK_TIME, _AI_CORE_METRICS, _AI_CPU = 0x1, 0x2, 0x4, 0x8
_HINT = "Install the CANN toolkit on the device, with its profiling tools."
_PATH_HINT = "Huawei's profiler refuses a path with a quote, a backslash or any of %<>|&$;. Move the agent's state."


class Profiler:
    """Records from its construction, which AscendCL wants after aclInit and before a model is loaded."""

    def __init__(self, acl: Acl, index: int, folder: Path) -> None:
        _require_profiler(acl)
        path, kinds = os.fsencode(folder), _API_CALLS | _TASK_TIME | _AI_CORE_METRICS | _AI_CPU
        self._end: Callable[..., None] = acl.release
        self._acl = acl
        with ExitStack() as undo:
            if code := acl.raw("aclprofInit", path, len(path)):
                error = acl.error("aclprofInit", code)
                raise BackendError(f"{error.message} ({folder})", hint=_PATH_HINT) if code == INVALID_FILE else error
            undo.callback(lambda: self._end("aclprofFinalize"))
            config = acl.get("aclprofCreateConfig", ctypes.c_uint32(index), 1, _PIPE_UTILISATION, None, kinds)
            undo.callback(acl.release, "aclprofDestroyConfig", config)
            acl.call("aclprofStart", config)
            undo.callback(lambda: self._end("aclprofStop", config))
            self._undo = undo.pop_all()

    def finish(self) -> None:
        """Like `close`, but a failure counts: stopping and finalising write the files."""
        self._end = self._acl.call
        self.close()

    def close(self) -> None:
        self._undo.close()


def _require_profiler(acl: Acl) -> None:
    """Its library is loaded only now, so that a broken one cannot keep a model from serving."""
    if not acl.has("aclprofInit") and (library := acl.toolkit.library(_LIBRARY)):
        try:
            acl.bind(ctypes.CDLL(str(library)))
        except OSError as error:
            raise BackendError(f"{_LIBRARY} cannot be loaded: {error}", hint=_HINT) from error
    if missing := [name for name in PROFILER if not acl.has(name)]:
        raise BackendError(f"the CANN in {acl.toolkit.root} has no profiler: it lacks {missing[0]}", hint=_HINT)
