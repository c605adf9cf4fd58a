"""Finding a PaddlePaddle inference model, and turning it into ONNX with paddle2onnx."""

from __future__ import annotations

import math
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from edgehaul_core.errors import (
    CompileError,
    ConfigError,
    CorruptModelError,
    NotFoundError,
    TimedOutError,
    UnsupportedModelError,
    UsageError,
)
from edgehaul_core.files import format_size, replacing
from edgehaul_core.formats.binary.protobuf import Message
from edgehaul_core.formats.binary.source import BoundedReader, open_source
from edgehaul_core.text import printable

TIMEOUT_S = 600
MAX_BYTES = 2_000_000_000
"""The converter returns one protobuf message, which cannot be much larger."""

# A program opens with its first block, whose index is 0 and whose parent is -1.
_PROGRAM_START = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10\xff{9}\x01")
_JSON_START = re.compile(rb'\s*\{.*"magic"\s*:\s*"pir"', re.DOTALL)
_PARAMETER_NAMES = {"model": ("params",), "__model__": ("__params__", "params")}
_DENSE_TENSOR = 7
_ITEM_BYTES = {0: 1, 1: 2, 2: 4, 3: 8, 4: 2, 5: 4, 6: 8, 20: 1, 21: 1, 22: 2}

_NATIVE_MODULE = "paddle2onnx_cpp2py_export"
# Importing the package needs PaddlePaddle, but its native module works alone. That module prints and aborts, so it
# runs in a subprocess. Its optimizer stays off, as nothing could compare those rewrites with their source.
_CONVERTER = """
import importlib.util, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
name, library, program, parameters, output = sys.argv[1:]
native = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, library))
opset, raise_opset, verbose, check, experimental_operators, optimize = 13, True, False, False, True, False
model = native.export(
    program, parameters, opset, raise_opset, verbose, check, experimental_operators, optimize,
    {}, "onnxruntime", "", "", False,
)
with open(output, "wb") as file:
    file.write(model)
"""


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
        raise UsageError(f"{program} holds only parameters", hint="Name the .pdmodel file, or the model's folder.")
    if _JSON_START.match(_first_bytes(program)):
        raise UnsupportedModelError(
            f"{program} is a program in Paddle 3's JSON format, which cannot be converted here",
            hint="Export it as a .pdmodel, with FLAGS_enable_pir_api=0 set, or convert it with paddle2onnx 2.",
        )
    if not _is_program(program):
        if parameters is not None and program.exists():
            raise UsageError(f"--params goes with a Paddle model, and {program} is not one")
        return None
    model = PaddleModel(program, parameters or _parameters_beside(program))
    _require_whole(model)
    return model


def to_onnx(model: PaddleModel, output: Path) -> None:
    """Convert the model to ONNX, and write `output` atomically. The same files give the same bytes."""
    library = _converter_library()
    if model.parameters and (size_bytes := model.parameters.stat().st_size) > MAX_BYTES:
        raise UnsupportedModelError(
            f"{model.parameters} holds {format_size(size_bytes)}; the limit for Paddle is {format_size(MAX_BYTES)}",
            hint="Convert the model with paddle2onnx, and give the ONNX file.",
        )
    with replacing(output) as draft:
        arguments = map(str, (_NATIVE_MODULE, library, model.program, model.parameters or "", draft))
        try:
            done = subprocess.run(
                [sys.executable, "-I", "-S", "-c", _CONVERTER, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=TIMEOUT_S,
            )
        except subprocess.TimeoutExpired as error:
            raise TimedOutError(f"paddle2onnx did not convert {model.program} within {TIMEOUT_S} s") from error
        if done.returncode or not draft.stat().st_size:
            raise _failure(model, done.stdout.decode(errors="replace"), done.returncode)


def _first_bytes(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with open_source(path) as source:
        return source.read(0, min(source.size_bytes, 128))


def _is_program(path: Path) -> bool:
    return path.suffix == ".pdmodel" or bool(_PROGRAM_START.match(_first_bytes(path)))


def programs_in(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    programs = [file for file in files if _is_program(file)]
    return programs or [file for file in files if _JSON_START.match(_first_bytes(file))]


def _only_program(folder: Path) -> Path:
    programs = programs_in(folder)
    if not programs:
        raise NotFoundError(
            f"{folder} is a folder with no ONNX or Paddle model in it",
            hint="Name a model file, or a folder that holds an .onnx, .pdmodel, `model` or `__model__` file.",
        )
    if len(programs) > 1:
        names = ", ".join(file.name for file in programs)
        raise UsageError(f"{folder} holds several Paddle models: {names}", hint="Name one of them.")
    return programs[0]


def _parameters_beside(program: Path) -> Path | None:
    names = (f"{program.stem}.pdiparams", *_PARAMETER_NAMES.get(program.name, ()))
    return next((file for file in map(program.with_name, names) if file.is_file()), None)


def _require_whole(model: PaddleModel) -> None:
    """Verify the parameter file. paddle2onnx silently converts a truncated one, or another model's."""
    with open_source(model.program) as source:
        declared = _declared_weights(source)
    if model.parameters is None:
        if declared:
            raise NotFoundError(
                f"{model.program} has {len(declared)} weights, and no parameter file is beside it",
                hint="Name the file with --params. A model with one file for each weight must be saved combined.",
            )
        return
    with open_source(model.parameters) as source:
        stored = list(_stored_shapes(source))
    hint = "Give the whole parameter file that was saved with this program."
    if len(stored) != len(declared):
        raise CorruptModelError(
            f"{model.parameters} holds {len(stored)} weights, and {model.program.name} has {len(declared)}", hint=hint
        )
    # The file has no names: its tensors are in the order of the sorted names.
    for (name, shape), found in zip(sorted(declared.items()), stored, strict=True):
        # The declared shapes of scalars and scales are unreliable.
        if len(shape) > 1 and -1 not in shape and math.prod(shape) != math.prod(found):
            raise CorruptModelError(
                f"{name!r} is {found} in {model.parameters}, and {shape} in {model.program.name}", hint=hint
            )


def _declared_weights(source: BoundedReader) -> dict[str, list[int]]:
    if not _PROGRAM_START.match(source.read(0, min(source.size_bytes, 32))):
        raise source.corrupt("is not a Paddle inference program")
    weights = {}
    for _, block in Message(source, [(0, source.size_bytes)]).each(1):
        for _, variable in block.each(3):
            fields = variable.pick(1, 2, 3)
            if not fields.integer(3):
                continue
            kind = fields.message(2).pick(1, 3)
            if kind.integer(1) == _DENSE_TENSOR:
                weights[fields.text(1)] = kind.message(3).pick(1).message(1).pick(2).dimensions(2)
    return weights


def _stored_shapes(source: BoundedReader) -> Iterator[list[int]]:
    """Yield the shapes. A tensor is stored as: version, level count, version, description size, description, data."""
    offset = 0
    while offset < source.size_bytes:
        head = source.read(offset, 20)
        size_bytes, start = int.from_bytes(head[16:], "little"), offset + 20
        if any(head[:16]) or not 0 < size_bytes < 1024:
            raise source.corrupt(f"is damaged, or is not a Paddle parameter file: no weight starts at byte {offset}")
        description = Message(source, [(start, start + size_bytes)]).pick(1, 2)
        item_bytes, shape = _ITEM_BYTES.get(description.integer(1)), description.dimensions(2)
        if item_bytes is None or min(shape, default=0) < 0:
            raise source.corrupt(f"is damaged: the weight at byte {offset} has no usable type or shape")
        offset = start + size_bytes + item_bytes * math.prod(shape)
        if offset > source.size_bytes:
            raise source.corrupt(f"is truncated: it holds {source.size_bytes} bytes, and needs at least {offset}")
        yield shape


def _converter_library() -> str:
    package = find_spec("paddle2onnx")
    native = package and PathFinder.find_spec(_NATIVE_MODULE, list(package.submodule_search_locations or []))
    if not native or not native.origin:
        raise ConfigError(
            "a Paddle model needs paddle2onnx, which is not installed",
            hint="Install Edgehaul with its `paddle` extra, or run `pip install paddle2onnx==1.3.1`. "
            "Either needs Python 3.11 or 3.12.",
        )
    return native.origin


def _failure(model: PaddleModel, log: str, code: int) -> UnsupportedModelError | CompileError:
    if unsupported := re.search(r"not supported yet, including (.*)", log):
        names = ", ".join(sorted(unsupported[1].replace(",", " ").split()))
        return UnsupportedModelError(
            f"{model.program} uses operators that paddle2onnx cannot convert: {printable(names)}",
            hint="Export the model without them.",
        )
    last_words = printable(" ".join(log.strip().splitlines()[-3:])[-500:]) or f"it ended with code {code}"
    return CompileError(f"paddle2onnx could not convert {model.program}: {last_words}")
