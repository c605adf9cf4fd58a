"""tinygrad raises built-in exceptions for everything. These tell a driver's fault from a model's or an input's."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from tinygrad.device import CompileError

from edgehaul_core.errors import DriverError, EdgehaulError, StorageError, UnsupportedModelError

OTHER_BACKEND_HINT = "Push it with `--backend cpu`."
_DRIVER_PREFIXES = ("OpenCL Error", "CUDA Error", "module load failed")


@contextmanager
def driver_faults() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StorageError(f"the kernel cache cannot be used: {error}", hint="Check the device's disk.") from error
    except RuntimeError as error:
        if not str(error).startswith(_DRIVER_PREFIXES):
            raise
        raise DriverError(f"the driver failed: {error}", hint="`dmesg` on the device may say why.") from error


@contextmanager
def blaming(kind: type[EdgehaulError], what: str, hint: str) -> Iterator[None]:
    """Raises `kind` for a failure that is neither the driver's nor a gap in tinygrad."""
    try:
        with driver_faults():
            yield
    except (EdgehaulError, MemoryError):
        raise
    except (NotImplementedError, TypeError, CompileError) as error:
        raise UnsupportedModelError(
            f"tinygrad cannot run this model: {error!s:.600}", hint=OTHER_BACKEND_HINT
        ) from error
    except Exception as error:
        raise kind(f"{what}: {str(error) or type(error).__name__:.600}", hint=hint) from error
