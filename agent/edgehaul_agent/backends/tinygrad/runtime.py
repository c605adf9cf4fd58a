"""tinygrad's import, and its process-wide state: no downloads, no child processes, no files outside the cache."""

# mypy: allow-untyped-calls

from __future__ import annotations

import atexit
import functools
import gc
import importlib.metadata
import os
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from edgehaul_core.errors import BackendError
from edgehaul_core.runtimes.packages import install_hint

SERIES = "0.14"
"""tinygrad promises no stable interface, and this package reaches into its parser, tuner and caches."""
OLDEST_PYTHON = (3, 11)

# tinygrad takes settings from variables with names that other programs use too.
_FOREIGN_VARIABLES = ("DEBUG", "DEV", "IMAGE", "PROFILE", "PARALLEL", "SPEC", "JIT", "JITBEAM", "VIZ", "TRAINING")
_DRIVER_CACHE_VARIABLES = ("POCL_CACHE_DIR", "CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "NEO_CACHE_DIR")


def runtime_name() -> str:
    return f"tinygrad {importlib.metadata.version('tinygrad')}"


def import_tinygrad(backend: str) -> None:
    """Raises BackendError where this Python lacks a tinygrad that fits."""
    if sys.version_info[:2] < OLDEST_PYTHON:
        raise BackendError(
            f"tinygrad needs Python 3.11 or newer, and the agent runs on {sys.version.split()[0]}",
            hint=f"Install a newer Python on the device. {install_hint(backend)}",
        )
    try:
        if not runtime_name().startswith(f"tinygrad {SERIES}."):
            raise ImportError(f"{runtime_name()} is installed")
        _confine()
    except ImportError as error:
        raise BackendError(
            f"the {backend} back end needs tinygrad {SERIES}: {error}", hint=install_hint(backend)
        ) from error


@functools.cache
def _confine() -> None:
    for name in _FOREIGN_VARIABLES:
        os.environ.pop(name, None)
    from tinygrad import helpers

    download = helpers.fetch
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tinygrad" and vars(module).get("fetch") is download:
            vars(module)["fetch"] = _refuse_download
    # With no default, importing the ONNX runner would try every driver and open the first device that answers.
    helpers.DEV.value = "NULL"
    # Its pool of compilers would outlive a killed worker, and costs an interpreter for each core.
    helpers.PARALLEL.value = 0
    helpers.CACHELEVEL.value = 0
    os.environ.update(dict.fromkeys(_DRIVER_CACHE_VARIABLES, str(_driver_cache_link())))


def _refuse_download(url: str, *_: object, **__: object) -> NoReturn:
    raise BackendError(f"tinygrad asked for {url}, and the agent downloads nothing")


@functools.cache
def _driver_cache_link() -> Path:
    """A driver fixes its cache's path as it starts, which is before the GPU, and so the folder, is known."""
    scratch = Path(tempfile.mkdtemp(prefix="edgehaul-driver-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    (scratch / "unused").mkdir()
    (scratch / "cache").symlink_to("unused")
    return scratch / "cache"


def cache_in(folder: Path) -> None:
    """Keep what tinygrad and the driver build in `folder`. A database that cannot be read is started anew."""
    from tinygrad import helpers

    (folder / "driver").mkdir(exist_ok=True)
    _driver_cache_link().unlink()
    _driver_cache_link().symlink_to(folder.resolve() / "driver")
    close_cache()
    helpers.CACHEDB = str(folder.resolve() / "kernels.db")
    helpers.CACHELEVEL.value = 2
    try:
        helpers.db_connection().execute("SELECT count(*) FROM sqlite_master").fetchall()
    except sqlite3.DatabaseError:
        close_cache()
        for part in folder.glob("kernels.db*"):
            part.unlink(missing_ok=True)
        helpers.CACHELEVEL.value = 2


def close_cache() -> None:
    from tinygrad import helpers

    if helpers._db_connection is not None:
        helpers._db_connection.close()
    helpers._db_connection = None
    helpers._db_tables.clear()
    helpers.CACHELEVEL.value = 0


def forget_kernels() -> None:
    """Free the programs and idle buffers that tinygrad would keep for ever. No captured run may be in use."""
    from tinygrad import codegen, schedule
    from tinygrad.device import Device, LRUAllocator
    from tinygrad.engine import realize

    for cache in (codegen.to_program_cache, realize.runtime_cache, schedule.schedule_cache):
        cache.clear()
    gc.collect()
    if isinstance(allocator := Device.default.allocator, LRUAllocator):
        allocator.free_cache()
