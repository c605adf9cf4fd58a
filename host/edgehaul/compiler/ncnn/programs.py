"""The two programs of the `ncnn` toolchain: pnnx, and ncnn to run what pnnx wrote."""

from __future__ import annotations

import re
import signal
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import edgehaul_core
from edgehaul.compiler.ncnn import script
from edgehaul.state.home import Home
from edgehaul.toolchains.environment import ToolchainEnvironment
from edgehaul.toolchains.process import ToolProcess
from edgehaul.toolchains.specs import NCNN
from edgehaul_core.errors import BackendError, CompileError, InstallError, TimedOutError, UnsupportedModelError
from edgehaul_core.formats.model import abridged
from edgehaul_core.formats.ncnn_graph import NcnnLayer, parse_layers
from edgehaul_core.tensor_bytes import read_npz, write_npz
from edgehaul_core.tensors import Tensors

TIMEOUT_S = 1800
PNNX = next(requirement.replace("==", " ") for requirement in NCNN.requirements if requirement.startswith("pnnx"))
OTHER_BACKEND = "Choose another back end, or name one to fall back to, as in --target ncnn,cpu."

_NO_BATCH_AXIS = 233
_POW, _REVERSED_POW = 6, 9
_BATCH_AXIS = re.compile(r"\b((?:in|out)\d+)\.numpy\((?:\), )?batch_index=(\d+)")
_IGNORED = re.compile(r"^ignore (\S+) \S+ param ", re.MULTILINE)


@dataclass(frozen=True)
class PnnxOutput:
    """`batch_axes` has an entry for each input and output blob that lacks an axis of its tensor."""

    layers: list[NcnnLayer]
    weights: bytes
    batch_axes: dict[str, int]


class NcnnPrograms:
    """Works in the scratch `folder`. The toolchain is installed on first use."""

    def __init__(self, home: Home, folder: Path) -> None:
        self._toolchain, self._folder = ToolchainEnvironment(NCNN, home), folder.absolute()

    def convert(self, model: Path, traces: Sequence[Sequence[Sequence[int]]]) -> PnnxOutput:
        """`traces` holds one or two sets of input shapes. A size that differs between two stays free."""
        shapes = [",".join(str(list(shape)).replace(" ", "") for shape in trace) for trace in traces]
        arguments = [f"{key}={value}" for key, value in zip(("inputshape", "inputshape2"), shapes, strict=False)]
        graph, weights, example = (self._folder / name for name in ("out.param", "out.bin", "out.py"))
        outputs = (f"ncnnparam={graph.name}", f"ncnnbin={weights.name}", f"ncnnpy={example.name}")
        process = self._run("pnnx", str(model.relative_to(self._folder)), "fp16=0", *arguments, *outputs)
        if not (process.succeeded and example.exists()):
            raise CompileError(f"{PNNX} failed to convert the model: {_cause(process)}", hint=OTHER_BACKEND)
        try:
            layers = list(map(_with_exact_power, parse_layers(graph.read_text(encoding="ascii"))))
        except ValueError as error:
            raise CompileError(f"{PNNX} wrote a model that ncnn cannot read: {error}", hint=OTHER_BACKEND) from error
        # pnnx succeeds all the same. It leaves such an operator under PyTorch's name, or drops its attributes.
        left = {layer.type for layer in layers if not layer.type.isalnum()} | set(_IGNORED.findall(process.log))
        if left:
            raise UnsupportedModelError(
                f"{PNNX} cannot convert these operators to ncnn: {abridged(sorted(left))}", hint=OTHER_BACKEND
            )
        # Only the example program that it writes says where it found each batch axis.
        axes = {blob: int(axis) for blob, axis in _BATCH_AXIS.findall(example.read_text(encoding="utf-8"))}
        return PnnxOutput(
            layers, weights.read_bytes(), {blob: axis for blob, axis in axes.items() if axis != _NO_BATCH_AXIS}
        )

    def answers(self, model: Path, samples: Sequence[Tensors]) -> list[Tensors | str]:
        """For each sample, ncnn's outputs or why there are none. After a crash, no further sample has any."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            files = [Path(folder, f"{number}.npz") for number in range(len(samples))]
            for file, sample in zip(files, samples, strict=True):
                write_npz(file, sample)
            process = self._run("run", Path(edgehaul_core.__file__).parents[1], model.absolute(), *files)

            def answer(file: Path) -> Tensors | str:
                if file.with_suffix(script.ANSWER).exists():
                    return read_npz(file.with_suffix(script.ANSWER))
                refusal = file.with_suffix(script.REFUSAL)
                return refusal.read_text(encoding="utf-8") if refusal.exists() else _cause(process)

            return list(map(answer, files))

    def _run(self, *arguments: str | Path) -> ToolProcess:
        overdue = TimedOutError(f"the conversion to ncnn did not finish within {TIMEOUT_S} s", hint=OTHER_BACKEND)
        try:
            with self._toolchain.run("python", "-I", script.__file__, *arguments, folder=self._folder) as process:
                process.wait(time.monotonic() + TIMEOUT_S, overdue)
        except InstallError as error:
            # A host that is offline can still push to the next target.
            raise BackendError(error.message, hint=error.hint) from error
        return process


def _with_exact_power(layer: NcnnLayer) -> NcnnLayer:
    """BinaryOp computes a power through a logarithm, and so gives 2e38 for a base of 0 or less. Power does not."""
    if layer.type == "BinaryOp" and layer.integer(0) in (_POW, _REVERSED_POW) and len(layer.inputs) > 1:
        message = "ncnn computes a Pow whose exponent is a tensor wrongly, for a base of 0 or less"
        raise CompileError(message, hint=OTHER_BACKEND)
    if not (layer.type == "BinaryOp" and layer.integer(0) == _POW):
        return layer
    exponent = next((each.removeprefix("2=") for each in layer.settings if each.startswith("2=")), "0.0")
    return replace(layer, type="Power", settings=(f"0={exponent}",))


def _cause(process: ToolProcess) -> str:
    """Its last words, with a signal under its name, and without pnnx's headings."""
    words = re.sub(r"#{5,} |[│─└┴┘]+ ?", "", process.last_words())
    return re.sub(
        r"was ended by signal (\d+)", lambda found: f"crashed: {signal.strsignal(int(found[1])) or found[1]}", words
    )
