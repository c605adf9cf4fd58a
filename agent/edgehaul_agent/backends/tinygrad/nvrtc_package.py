"""NVRTC and CUDA's headers as pip installs them, where neither tinygrad nor the loader looks."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path


def expose() -> None:
    """Must precede the import of tinygrad's CUDA device, which looks for the library once."""
    for library in _in_packages("lib/libnvrtc.so.*")[-1:]:
        os.environ.setdefault("NVRTC_PATH", str(library))
        # NVRTC opens this by its bare name.
        for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
            with suppress(OSError):
                ctypes.CDLL(str(builtins))


def include_options() -> list[str]:
    return [f"-I{header.parent}" for header in _in_packages("include/cuda_fp16.h")]


def _in_packages(pattern: str) -> list[Path]:
    return sorted(found for root in sys.path for found in Path(root).glob(f"nvidia/*/{pattern}"))
