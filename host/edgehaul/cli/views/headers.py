"""What a model is: from its file, or from a device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from edgehaul.cli import terminal
from edgehaul.cli.views.tables import named_table
from edgehaul_core.files import format_size
from edgehaul_core.formats import ModelHeader, OmHeader, OnnxHeader, OrtHeader, TfliteHeader
from edgehaul_core.messages import Description, Release
from edgehaul_core.tensors import TensorSpec, format_shape

Facts = Iterator[tuple[str, object]]
_MAX_NAMED = 5


def show_header(header: ModelHeader) -> None:
    facts = [("format", header.format), ("name", header.name), ("size", format_size(header.size_bytes))]
    more = _om_facts(header) if isinstance(header, OmHeader) else ()
    more = _onnx_facts(header) if isinstance(header, OnnxHeader) else more
    more = _ort_facts(header) if isinstance(header, OrtHeader) else more
    more = _tflite_facts(header) if isinstance(header, TfliteHeader) else more
    terminal.table((), [(label, value) for label, value in (*facts, *more) if value not in (None, "")])
    _show_tensors(header.inputs, header.outputs)
    if isinstance(header, TfliteHeader) and header.quantization:
        terminal.say("")
        parameters = [
            (entry.name, _some([f"{x:.9g}" for x in entry.scales]), _some([*map(str, entry.zero_points)]), entry.axis)
            for entry in header.quantization
        ]
        terminal.table(("QUANTIZED", "SCALE", "ZERO POINT", "AXIS"), parameters)
    if isinstance(header, OmHeader) and header.partitions:
        terminal.say("")
        rows = [(p.type_name, p.type, p.model_index, p.offset_bytes, p.size_bytes) for p in header.partitions]
        terminal.table(("PARTITION", "TYPE", "MODEL", "OFFSET", "BYTES"), rows)


def show_description(device: str, description: Description, title: str = "") -> None:
    chip = f" for {description.soc}" if description.soc else ""
    subject = title or description.name or "the model"
    terminal.say(f"{device}: {subject} (.{description.format}{chip}) on {description.provider}", "bold")
    if description.note:
        terminal.say(f"  {'simulated' if description.simulated else 'note'}: {description.note}", "yellow")
    _show_tensors(description.inputs, description.outputs)


def show_release(device: str, release: Release) -> None:
    show_description(device, release.description, f"{release.manifest.name} version {release.version}")


def release_to_json(release: Release) -> dict[str, Any]:
    """`name` is the one that the model is served under; the file's own is `header_name`."""
    names = {"name": release.manifest.name, "header_name": release.description.name}
    return {**asdict(release.description), **names, "version": release.version}


def _show_tensors(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> None:
    rows = [
        (side, spec.name, spec.dtype, format_shape(spec.shape), spec.layout, spec.size_bytes)
        for side, specs in (("input", inputs), ("output", outputs))
        for spec in specs
    ]
    if rows:
        columns = 6 if any(spec.layout for spec in (*inputs, *outputs)) else 4
        terminal.say("")
        headings = ("", "NAME", "TYPE", "SHAPE", "LAYOUT", "BYTES")
        named_table(headings[:columns], [row[:columns] for row in rows], names=(0, 1))


def _om_facts(header: OmHeader) -> Facts:
    yield "format version", f"{header.format_version} (generation {header.generation})"
    yield "encrypted", "yes, so nothing more can be read" if header.encrypted else "no"
    if header.encrypted:
        return
    yield (
        "chip",
        "Kirin (a HiAI phone model, which cannot be pushed)" if header.hiai else header.soc or "not stated",
    )
    yield "compiler", header.compiler_version and f"atc {header.compiler_version}"
    yield "built from", header.framework
    yield "needs host", header.required_host
    yield "working memory", None if header.memory_bytes is None else format_size(header.memory_bytes)
    yield "weights", None if header.weight_bytes is None else format_size(header.weight_bytes)
    yield "external weights", "in the folder weight/" if header.external_weights else None
    yield "models", header.model_count if header.model_count > 1 else None
    yield "dynamic shapes", "yes" if header.dynamic_shape else None
    for aipp in header.aipp:
        size = f", {aipp.width_pixels}x{aipp.height_pixels}" if aipp.width_pixels else ""
        yield "AIPP", f"{aipp.input}: {aipp.mode}, {aipp.image_format or 'any format'}{size}"
    if header.gears:
        yield "gears", f"{header.gears.kind}: {' '.join(map(format_shape, header.gears.values))}"


def _graph_facts(header: OnnxHeader | OrtHeader) -> Facts:
    yield "IR version", header.ir_version
    yield "opsets", ", ".join(f"{domain} {opset}" for domain, opset in header.opsets.items()) or "none"
    yield "producer", header.producer
    yield "nodes", header.node_count
    yield "weights", format_size(header.weight_bytes)


def _ort_facts(header: OrtHeader) -> Facts:
    yield "format version", header.format_version
    yield from _graph_facts(header)


def _onnx_facts(header: OnnxHeader) -> Facts:
    yield from _graph_facts(header)
    yield "weights as inputs", _some(header.weights_listed_as_inputs)
    yield "external data", _some(header.external_files)


def _tflite_facts(header: TfliteHeader) -> Facts:
    yield "format version", header.format_version
    yield "producer", header.producer
    yield "graphs", header.graph_count if header.graph_count > 1 else None
    yield "signature", header.signature
    yield "other signatures", _some([name for name in header.signatures if name != header.signature])
    yield "keeps state", "yes" if header.stateful else None
    yield "nodes", header.node_count
    yield "weights", format_size(header.weight_bytes)
    yield "quantized", "yes" if header.quantized else "no"
    yield "custom operators", _some(header.custom_operators)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
