"""The `ncnn` back end's converter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from edgehaul.check.host_runtime import read_onnx_header
from edgehaul.check.picture_range import RANGE_KEY
from edgehaul.compiler.ncnn.gathers import rewrite_gathers
from edgehaul.compiler.ncnn.lowering import lower
from edgehaul.compiler.ncnn.programs import OTHER_BACKEND, PNNX, NcnnPrograms, PnnxOutput
from edgehaul.compiler.ncnn.slices import require_slices_traced
from edgehaul.compiler.ncnn.trials import ShapeTrials
from edgehaul.compiler.ncnn.weights import locate_weights, with_int8
from edgehaul.state.home import Home
from edgehaul.state.scratch import scratch_folder
from edgehaul.toolchains.specs import NCNN
from edgehaul_core.errors import CompileError, UnsupportedModelError
from edgehaul_core.formats import OnnxHeader
from edgehaul_core.formats.model import abridged
from edgehaul_core.formats.ncnn_model import (
    INPUT_DTYPES,
    OUTPUT_DTYPES,
    FreeSizes,
    NcnnInterface,
    NcnnTensor,
    pack_ncnn,
)
from edgehaul_core.formats.onnx.graph import CONTROL_FLOW, read_metadata
from edgehaul_core.tensors import Tensors


class NcnnConverter:
    """Implements `edgehaul.release.converters.Converter`."""

    revision = NCNN.revision

    def convert(self, source: Path, output: Path, home: Home) -> None:
        header = read_onnx_header(source, "Only an ONNX model can be converted for ncnn.")
        _require_suited(header)
        lowered = lower(source)
        rewrite_gathers(lowered.onnx.model)
        with scratch_folder() as folder:
            programs, plain, draft = NcnnPrograms(home, folder), folder.absolute() / "model.onnx", folder / "trial.ncnn"
            lowered.onnx.write(plain)
            trials = ShapeTrials(plain, [replace(spec, dtype="float32") for spec in header.inputs])
            if trials.has_free_sizes:
                require_slices_traced(lowered.onnx, [trace.inputs for trace in trials.traces], folder / "probe.onnx")
            graph = programs.convert(plain, [trace.shapes for trace in trials.traces])
            interface = _interface(header, graph, trials)
            draft.write_bytes(pack_ncnn(interface, graph.layers, graph.weights))
            free_sizes = trials.prove(partial(programs.answers, draft))
        spans = locate_weights(graph.layers, graph.weights, lowered.weights)
        if any(weights.int8 for weights in lowered.weights) and not any(span.int8 for span in spans.values()):
            raise UnsupportedModelError(
                "none of the model's quantized layers has an int8 form in ncnn", hint="Give the float model."
            )
        nodes = {name: span.node for name, span in spans.items()}
        interface = replace(interface, free_sizes=free_sizes, from_float16=lowered.from_float16, nodes=nodes)
        interface = replace(interface, assumed_range=read_metadata(source, RANGE_KEY))
        output.write_bytes(pack_ncnn(interface, *with_int8(graph.layers, graph.weights, spans)))

    def answers(self, model: Path, samples: Sequence[Tensors], home: Home) -> list[Tensors]:
        with scratch_folder() as folder:
            answers = NcnnPrograms(home, folder).answers(model, samples)
        if fault := next((answer for answer in answers if isinstance(answer, str)), None):
            raise CompileError(f"ncnn did not run the converted model: {fault}", hint=OTHER_BACKEND)
        return [answer for answer in answers if not isinstance(answer, str)]


def _require_suited(header: OnnxHeader) -> None:
    header.require_deployable()
    for side, specs, dtypes in (("input", header.inputs, INPUT_DTYPES), ("output", header.outputs, OUTPUT_DTYPES)):
        for spec in specs:
            if spec.dtype not in dtypes:
                raise UnsupportedModelError(
                    f"the {side} {spec.name!r} is {spec.dtype}, and on ncnn an {side} is one of {', '.join(dtypes)}",
                    hint=OTHER_BACKEND,
                )
    for spec in header.inputs:
        if spec.shape is None:
            raise UnsupportedModelError(f"the input {spec.name!r} has no stated rank", hint="Give --input-shape.")
        if not spec.shape:
            raise UnsupportedModelError(f"the input {spec.name!r} is a scalar, which ncnn lacks", hint=OTHER_BACKEND)
    # A trace follows one branch, and draws random numbers once.
    if untraceable := [*sorted(CONTROL_FLOW.intersection(header.operators)), *header.random_operators()]:
        raise UnsupportedModelError(f"ncnn has no counterpart of {abridged(untraceable)}", hint=OTHER_BACKEND)


def _interface(header: OnnxHeader, graph: PnnxOutput, trials: ShapeTrials) -> NcnnInterface:
    """It admits every free size, until the trials have shown which of them work."""
    inputs, outputs = [], []
    for number, (spec, by_rows) in enumerate(zip(header.inputs, trials.by_rows, strict=True)):
        blob = f"in{number}"
        inputs.append(NcnnTensor(spec.name, spec.dtype, spec.shape, blob, graph.batch_axes.get(blob), by_rows))
    for number, spec in enumerate(header.outputs):
        blob, shapes = f"out{number}", {trace.expected[spec.name].shape for trace in trials.traces}
        # pnnx may drop axes of length 1. A size that merely agrees in both traces may still differ at a third.
        is_fixed = not trials.has_free_sizes or all(isinstance(size, int) for size in (spec.shape or (None, None))[1:])
        run_shape = shapes.pop() if is_fixed and len(shapes) == 1 else None
        outputs.append(
            NcnnTensor(spec.name, spec.dtype, spec.shape, blob, graph.batch_axes.get(blob), False, run_shape)
        )
    blobs = {blob for layer in graph.layers for blob in layer.outputs}
    if lost := [tensor.name for tensor in (*inputs, *outputs) if tensor.blob not in blobs]:
        raise CompileError(f"{PNNX} left {abridged(lost)} out of the converted model", hint=OTHER_BACKEND)
    free_sizes = FreeSizes() if trials.has_free_sizes else None
    return NcnnInterface(header.name, PNNX, tuple(inputs), tuple(outputs), free_sizes)


CONVERTER = NcnnConverter()
