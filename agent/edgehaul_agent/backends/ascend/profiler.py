"""Huawei's profiler. It writes raw files, which only its `msprof` reads."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edgehaul_agent.backends.ascend.library import Acl
from edgehaul_agent.backends.ascend.signatures import PROFILER
from edgehaul_core.errors import BackendError

_LIBRARY = "libmsprofiler.so"
_PIPE_UTILISATION = 1
_API_CALLS, _TASK_TIME, _AI_CORE_METRICS, _AI_CPU = 0x1, 0x2, 0x4, 0x8
_HINT = "Install the CANN toolkit on the device, with its profiling tools."


@contextmanager
def profiling(acl: Acl, index: int, folder: Path) -> Iterator[None]:
    _require_profiler(acl)
    path, kinds = os.fsencode(folder), _API_CALLS | _TASK_TIME | _AI_CORE_METRICS | _AI_CPU
    with ExitStack() as undo:
        acl.call("aclprofInit", path, len(path))
        undo.callback(acl.release, "aclprofFinalize")
        config = acl.get("aclprofCreateConfig", ctypes.c_uint32(index), 1, _PIPE_UTILISATION, None, kinds)
        undo.callback(acl.release, "aclprofDestroyConfig", config)
        acl.call("aclprofStart", config)
        try:
            yield
        except BaseException:
            acl.release("aclprofStop", config)
            raise
        # Stopping writes the files, so here a failure counts.
        acl.call("aclprofStop", config)


def _require_profiler(acl: Acl) -> None:
    """Its library is loaded only now, so that a broken one cannot keep a model from serving."""
    if not acl.has("aclprofInit") and (library := acl.toolkit.library(_LIBRARY)):
        try:
            acl.bind(ctypes.CDLL(str(library)))
        except OSError as error:
            raise BackendError(f"{_LIBRARY} cannot be loaded: {error}", hint=_HINT) from error
    if missing := [name for name in PROFILER if not acl.has(name)]:
        raise BackendError(f"the CANN in {acl.toolkit.root} has no profiler: it lacks {missing[0]}", hint=_HINT)
