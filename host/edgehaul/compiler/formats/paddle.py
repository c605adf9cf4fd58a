"""Finding a PaddlePaddle inference model, and turning it into ONNX with paddle2onnx."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass
from pathlib import Path

from edgehaul.compiler.formats.paddle_weights import JSON_START, PROGRAM_START, START_BYTES, require_whole
from edgehaul.compiler.formats.scripts import paddle_to_onnx
from edgehaul.toolchains.environment import ToolchainEnvironment
from edgehaul.toolchains.process import ToolProcess
from edgehaul_core.errors import CompileError, NotFoundError, TimedOutError, UnsupportedModelError, UsageError
from edgehaul_core.files import format_size
from edgehaul_core.formats.binary.source import open_source
from edgehaul_core.text import printable

TIMEOUT_S = 600
MAX_BYTES = 2_000_000_000
"""The converter returns one protobuf message, which cannot be much larger."""

_PARAMETER_NAMES = {"model": ("params",), "__model__": ("__params__", "params")}


@dataclass(frozen=True)
class PaddleModel:
    """`parameters` is None for a program that has no weights."""

    program: Path
    parameters: Path | None


def find_paddle(path: Path, parameters: Path | None = None) -> PaddleModel | None:
    """Return the Paddle model in a folder or at a program file, or None for any other file or a missing one.

    Unless `parameters` is given, the parameter file is looked for beside the program.
    """
    program = _only_program(path) if path.is_dir() else path
    if program.suffix == ".pdiparams":
        raise UsageError(f"{program} holds only parameters", hint="Name the program file, or the model's folder.")
    if not (_is_program(program) or _is_json_program(program)):
        if parameters is not None and program.exists():
            raise UsageError(f"--params goes with a Paddle model, and {program} is not one")
        return None
    model = PaddleModel(program, parameters or _parameters_beside(program))
    require_whole(model.program, model.parameters)
    return model


def to_onnx(model: PaddleModel, toolchain: ToolchainEnvironment, folder: Path, output: Path) -> None:
    """Convert the model to ONNX, working in the scratch `folder`. The same files give the same bytes."""
    if model.parameters and (size_bytes := model.parameters.stat().st_size) > MAX_BYTES:
        raise UnsupportedModelError(
            f"{model.parameters} holds {format_size(size_bytes)}; the limit for Paddle is {format_size(MAX_BYTES)}",
            hint="Convert the model with paddle2onnx, and give the ONNX file.",
        )
    # The converter tells the two formats by the suffix, and the user's file may have any name.
    program = folder / ("model.json" if _is_json_program(model.program) else "model.pdmodel")
    program.symlink_to(model.program.absolute())
    files = (program, model.parameters.absolute() if model.parameters else "", output.absolute())
    overdue = TimedOutError(
        f"paddle2onnx did not convert {model.program} within {TIMEOUT_S} s",
        hint="Convert it on a faster machine, and give the ONNX file.",
    )
    with toolchain.run("python", "-I", "-Wignore", paddle_to_onnx.__file__, *files, folder=folder) as process:
        process.wait(time.monotonic() + TIMEOUT_S, overdue)
    if not process.succeeded:
        raise _failure(model, process)


def _first_bytes(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with open_source(path) as source:
        return source.read(0, min(source.size_bytes, START_BYTES))


def _is_program(path: Path) -> bool:
    return path.suffix == ".pdmodel" or bool(PROGRAM_START.match(_first_bytes(path)))


def _is_json_program(path: Path) -> bool:
    return bool(JSON_START.match(_first_bytes(path)))


def programs_in(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    programs = [file for file in files if _is_program(file)]
    return programs or [file for file in files if _is_json_program(file)]


def _only_program(folder: Path) -> Path:
    programs = programs_in(folder)
    if not programs:
        raise NotFoundError(
            f"{folder} is a folder with no ONNX or Paddle model in it",
            hint="Name a model file, or a folder that holds an .onnx file or a Paddle program.",
        )
    if len(programs) > 1:
        names = ", ".join(file.name for file in programs)
        raise UsageError(f"{folder} holds several Paddle models: {names}", hint="Name one of them.")
    return programs[0]


def _parameters_beside(program: Path) -> Path | None:
    names = (f"{program.stem}.pdiparams", *_PARAMETER_NAMES.get(program.name, ()))
    return next((file for file in map(program.with_name, names) if file.is_file()), None)


def _failure(model: PaddleModel, process: ToolProcess) -> UnsupportedModelError | CompileError:
    # Only paddle2onnx 1 names them.
    named = re.search(r"not supported yet, including (.*)", process.log)
    if named or "Due to the unsupported operators" in process.log:
        names = f": {', '.join(sorted(named[1].replace(',', ' ').split()))}" if named else ""
        return UnsupportedModelError(
            f"{model.program} uses operators that paddle2onnx cannot convert{printable(names)}",
            hint="Export the model without them.",
        )
    return CompileError(
        f"paddle2onnx could not convert {model.program}: {process.last_words()}",
        hint="Export the model again with Paddle 3, or convert it yourself and give the ONNX file.",
    )
