"""Finds Huawei's CANN, and builds the environment that its `set_env.sh` would, with no shell."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

SYSTEM_ROOT = Path("/usr/local/Ascend")
# Up to CANN 8 the first holds everything. Later releases split it into the other two.
RUNTIME_LIBRARIES = ("libascendcl.so", "libacl_rt.so", "libacl_mdl.so")

_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
# Those with a compiler come first: nnrt and nnae hold only the runtime.
_PACKAGES = ("cann", "ascend-toolkit/latest", "nnrt/latest", "nnae/latest")
_ARCH = f"{platform.machine()}-linux"
_LIBRARY_FOLDERS = ("lib64", f"{_ARCH}/lib64", "runtime/lib64", "acllib/lib64")
_PLUGIN_FOLDERS = (
    "lib64/plugin/opskernel",
    "lib64/plugin/nnengine",
    f"opp/built-in/op_impl/ai_core/tbe/op_tiling/lib/linux/{platform.machine()}",
)
_DRIVER_FOLDERS = ("driver/lib64", "driver/lib64/common", "driver/lib64/driver")
_PROGRAM_FOLDERS = ("bin", f"{_ARCH}/bin", "compiler/bin", "atc/bin", "compiler/ccec_compiler/bin")
_PYTHON_FOLDERS = ("python/site-packages", "opp/built-in/op_impl/ai_core/tbe")
_VERSION_FILES = (f"{_ARCH}/ascend_*_install.info", "ascend_*_install.info", "version.info", "*/version.info")
_VERSION = re.compile(r"^version=(\S+)", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Toolkit:
    """An installed CANN. `atc` is None in the packages that only run models."""

    root: Path
    version: Optional[str]
    atc: Optional[Path]

    def libraries(self) -> tuple[Path, ...]:
        """Those of AscendCL's libraries that this release has."""
        found = (self.library(name) for name in RUNTIME_LIBRARIES)
        return tuple(path for path in found if path)

    def library(self, name: str) -> Optional[Path]:
        return _first_file(self.root / folder / name for folder in _LIBRARY_FOLDERS)

    def environment(self) -> dict[str, str]:
        """The whole environment for a child process that uses this toolkit."""
        environment = {**os.environ, **dict.fromkeys((*_VARIABLES, "ASCEND_AICPU_PATH"), str(self.root))}
        environment.setdefault("ASCEND_OPP_PATH", str(self.root / "opp"))
        libraries = [self.root / folder for folder in (*_LIBRARY_FOLDERS, *_PLUGIN_FOLDERS)]
        searched = {
            "LD_LIBRARY_PATH": libraries + [SYSTEM_ROOT / folder for folder in _DRIVER_FOLDERS],
            "PATH": [self.root / folder for folder in _PROGRAM_FOLDERS],
            "PYTHONPATH": [self.root / folder for folder in _PYTHON_FOLDERS],
        }
        for variable, folders in searched.items():
            inherited = environment.get(variable, os.defpath if variable == "PATH" else "").split(os.pathsep)
            # An empty entry would mean the working directory.
            entries = [*map(str, filter(os.path.isdir, folders)), *filter(None, inherited)]
            if entries:
                environment[variable] = os.pathsep.join(dict.fromkeys(entries))
        return environment


def find_toolkit() -> Optional[Toolkit]:
    """The first of `toolkit_roots` that holds the runtime or the compiler."""
    for root in toolkit_roots():
        atc = _first_file(root / folder / "atc" for folder in _PROGRAM_FOLDERS)
        toolkit = Toolkit(root, _version(root), atc)
        if atc or toolkit.libraries():
            return toolkit
    return None


def toolkit_roots() -> Iterator[Path]:
    """Where CANN may be, in order of preference."""
    yield from (Path(os.environ[name]).absolute() for name in _VARIABLES if os.environ.get(name))
    for base in (SYSTEM_ROOT, Path(os.path.expanduser("~/Ascend"))):  # noqa: PTH111  It never raises.
        yield from (base / package for package in _PACKAGES)


def _first_file(paths: Iterable[Path]) -> Optional[Path]:
    # Unlike Path.is_file, this does not raise at a folder that only root may enter.
    return next(filter(os.path.isfile, paths), None)


def _version(root: Path) -> Optional[str]:
    for pattern in _VERSION_FILES:
        with suppress(OSError):
            for path in sorted(root.glob(pattern)):
                if stated := _VERSION.search(path.read_text(errors="replace")):
                    return stated[1]
    return None
