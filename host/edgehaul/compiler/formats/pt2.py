"""A torch.export archive (`.pt2`): recognising it, turning it into ONNX, and running it in PyTorch."""

from __future__ import annotations

import json
import re
import shutil
import threading
import time
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from edgehaul.compiler.formats.scripts import torch_program
from edgehaul.toolchains.environment import ToolchainEnvironment
from edgehaul.toolchains.process import ToolProcess
from edgehaul_core.errors import (
    CompileError,
    CorruptModelError,
    EdgehaulError,
    InvalidInputError,
    TimedOutError,
    UnsupportedModelError,
)
from edgehaul_core.formats import ModelHeader
from edgehaul_core.formats.binary.source import open_source
from edgehaul_core.tensors import Tensors
from edgehaul_core.text import printable

TIMEOUT_S = 1800
"""For each step: the export, or one inference."""

_ZIP_START = b"PK\x03\x04"
# The members that only an archive has, from PyTorch 2.8 on and before it.
_MEMBER = re.compile(r"(.*/)?(archive_format|serialized_exported_program\.json)")
_PROGRAM = re.compile(r"(.*/)?(models/.+|serialized_exported_program)\.json")
_FIRST_MEMBER = re.compile(rb"/data/(weights|constants)/|/models/[^/]+\.json|serialized_exported_program")


def is_archive(path: Path) -> bool:
    """Tell by content. Raises CorruptModelError for an archive that is cut short."""
    if not path.is_file():
        return False
    with open_source(path) as source:
        start = source.read(0, min(source.size_bytes, 512))
    if not start.startswith(_ZIP_START):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return any(map(_MEMBER.fullmatch, archive.namelist()))
    except Exception as error:  # zipfile and its decompressors raise many kinds on a damaged file.
        if _FIRST_MEMBER.search(start):
            raise _damaged(path, "its list of members is missing or unreadable") from error
        return False


def require_whole(path: Path) -> None:
    """Verify every member's checksum, since PyTorch loads altered weights without an error."""
    try:
        with zipfile.ZipFile(path) as archive:
            names, damaged = archive.namelist(), archive.testzip()
    except Exception as error:  # zipfile and its decompressors raise many kinds on a damaged file.
        raise _damaged(path, printable(str(error))) from error
    if damaged:
        raise _damaged(path, f"{printable(damaged)} does not match its checksum")
    if not any(map(_PROGRAM.fullmatch, names)):
        raise UnsupportedModelError(
            f"{path.name} holds no exported program; it may be a package that AOTInductor compiled",
            hint="Save the model with torch.export.save.",
        )


def _damaged(path: Path, how: str) -> CorruptModelError:
    return CorruptModelError(f"{path.name} is a damaged torch.export archive: {how}", hint="Copy or save it again.")


class TorchArchive:
    """PyTorch starts on first use, works in the scratch `folder`, and ends with `close`. Threads may share this."""

    def __init__(self, path: Path, toolchain: ToolchainEnvironment, folder: Path) -> None:
        self.path, self._toolchain, self._folder = path, toolchain, folder
        self._lock, self._resources = threading.Lock(), ExitStack()
        self._process: ToolProcess | None = None

    def close(self) -> None:
        self._process = None
        self._resources.close()

    def to_onnx(self, files: Sequence[Path]) -> None:
        """Write the model to the first of `files`. Above 2 GB, its weights go to the second, `model.onnx.data`."""
        require_whole(self.path)
        with self._lock:
            self._ask("export")
        for name, file in zip(("model.onnx", "model.onnx.data"), files, strict=True):
            if (self._folder / name).exists():
                shutil.move(self._folder / name, file)

    def run(self, header: ModelHeader, inputs: Tensors) -> Tensors:
        """Return PyTorch's outputs, under the names of the export that `header` describes."""
        with self._lock:
            np.savez(self._folder / "inputs.npz", *(inputs[spec.name] for spec in header.inputs))
            self._ask("run")
            with np.load(self._folder / "outputs.npz") as saved:
                arrays = list(saved.values())
        if len(arrays) != len(header.outputs):
            raise CompileError(
                f"{self.path.name} has {len(arrays)} outputs in PyTorch, and {len(header.outputs)} as ONNX",
                hint="Export a model that returns only tensors, and leaves its inputs unchanged.",
            )
        return {spec.name: array for spec, array in zip(header.outputs, arrays, strict=True)}

    def example_shapes(self) -> dict[str, tuple[int, ...]]:
        with self._lock:
            return {name: tuple(shape) for name, shape in self._ask("shapes")["shapes"].items()}

    def _ask(self, command: str) -> Any:
        if self._process is None:
            script = ("-I", torch_program.__file__, self.path.absolute())
            self._process = self._resources.enter_context(self._toolchain.run("python", *script, folder=self._folder))
        process = self._process
        overdue = TimedOutError(
            f"PyTorch did not {command} {self.path.name} within {TIMEOUT_S} s",
            hint="Export it to ONNX on a faster machine, and give that file.",
        )
        process.send(command)
        try:
            lines = process.lines(time.monotonic() + TIMEOUT_S, overdue)
            line = next((line for line in lines if line.startswith(torch_program.MARK)), None)
            if line is None:
                raise CompileError(
                    f"PyTorch stopped while working on {self.path.name}: {process.last_words()}",
                    hint="Check that the host has memory for the model. `deploy toolchain remove torch` makes the "
                    "next command install PyTorch afresh.",
                )
        except BaseException:
            # A late answer would be taken for that of the next command.
            self.close()
            raise
        answer = json.loads(line.removeprefix(torch_program.MARK))
        if "failed" in answer:
            raise self._failure(answer["failed"], printable(answer["cause"]))
        return answer

    def _failure(self, step: str, cause: str) -> EdgehaulError:
        name = self.path.name
        if step == "load":
            return UnsupportedModelError(
                f"PyTorch cannot load {name}: {cause}",
                hint=f"Export it on the CPU with {self._toolchain.spec.requirements[0]}, using only PyTorch's own "
                "operators, and with only tensors, tuples, lists and dictionaries as inputs and outputs.",
            )
        if step == "state":
            return UnsupportedModelError(
                f"{name} changes its buffers as it runs ({cause}), which an ONNX model cannot do",
                hint="Call model.eval() before torch.export.export, and pass any state as inputs and outputs.",
            )
        if step == "export":
            return UnsupportedModelError(
                f"PyTorch cannot export {name} to ONNX: {cause}",
                hint="Rewrite that part of the model, and save it again.",
            )
        return InvalidInputError(
            f"PyTorch refuses the inputs for {name}: {cause}",
            hint="Give inputs within the dynamic_shapes that it was exported with.",
        )
