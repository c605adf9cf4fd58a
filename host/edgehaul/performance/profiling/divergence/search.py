"""Compares a device's intermediate values with the source model's, in graph order and in pieces of bounded size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import helper

from edgehaul.check import Reference
from edgehaul.client.measurement import MeasurementLease
from edgehaul.client.transfer.stream import UploadStream
from edgehaul.common.paths import StrPath
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.lineage import lineage_between
from edgehaul.performance.profiling.deployed import require_as_pushed
from edgehaul.performance.profiling.divergence.mark_outputs import Exposable
from edgehaul.performance.profiling.divergence.setup import ComparisonSetup, prepare_comparison
from edgehaul.release.bundle import write_check
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.options import PushOptions
from edgehaul.release.staged_model import StagedModel, stage_model
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.comparison import OutputComparison
from edgehaul_core.formats.onnx.graph import read_wiring
from edgehaul_core.tensors import Tensors

PIECE_BYTES = 64 * 2**20
"""The total size of the intermediate values in one piece. A larger value gets a piece of its own."""


@dataclass(frozen=True)
class LayerComparison:
    """`op` is that of the source node that produces the value. `source_nodes` also has the nodes fused into it."""

    op: str
    source_nodes: tuple[str, ...]
    comparison: OutputComparison


@dataclass(frozen=True)
class Divergence:
    """`sample` is the first failing sample, counted from 1, and `outputs` are the unmodified model's results for it.

    `sample_kind` is "real" or "generated". `layers` are in graph order, and end with the piece that holds `first`, the
    first layer that fails. `hidden` means that the outputs are wrong, but become correct once intermediate values are
    exposed; `note` then says which values.
    """

    model: str
    source: str
    backend: str
    diverged: bool
    first: LayerComparison | None
    hidden: bool
    note: str
    sample: int
    outputs: tuple[OutputComparison, ...]
    layers: tuple[LayerComparison, ...]
    warnings: tuple[str, ...] = ()
    sample_kind: str | None = None


@dataclass(frozen=True)
class _Value:
    name: str
    op: str
    source_nodes: tuple[str, ...]


def compare_layers(context: DeviceContext, model: StrPath, options: PushOptions, on_progress: OnProgress) -> Divergence:
    """Find the first diverging layer. Raises UnsupportedModelError unless the device runs the model as ONNX."""
    require_as_pushed(model, options)
    with ExitStack() as resources:
        staged_model = resources.enter_context(stage_model(context, model, options, on_progress))
        setup = prepare_comparison(staged_model, options, resources)
        folder = resources.enter_context(scratch_folder())
        lease = resources.enter_context(context.lease(f"comparing {staged_model.subject.manifest.name}", on_progress))
        return _Search(lease, staged_model, setup, folder, on_progress).run()


@dataclass(frozen=True)
class _Search:
    lease: MeasurementLease
    staged_model: StagedModel
    setup: ComparisonSetup
    folder: Path
    on_progress: OnProgress

    def run(self) -> Divergence:
        setup, manifest = self.setup, self.staged_model.subject.manifest
        self.on_progress(Progress("comparing the outputs"))
        reference = setup.reference(setup.source, setup.samples)
        results = self._evaluate(setup.model, reference)
        index = next((index for index, found in enumerate(results) if not _all_pass(found)), 0)
        outputs, right = results[index], _all_pass(results[index])
        # An inner layer's rounding error may exceed the outputs' budget and still do no harm.
        excused = right and setup.precision.budgeted
        layers: list[LayerComparison] = []
        first, note, hidden = None, "", False
        for piece, exposed_outputs in self._pieces(reference.inputs[index]):
            layers += piece
            first = None if excused else next((layer for layer in piece if not layer.comparison.passed), None)
            if hidden := not first and not right and _all_pass(exposed_outputs):
                note = (
                    f"the outputs become correct once the values from {piece[0].comparison.name!r} to "
                    f"{piece[-1].comparison.name!r} are exposed. That switches the runtime's fusions and its reuse "
                    "of memory off there, so suspect those."
                )
            if first or hidden:
                break
        if excused and not _all_pass([layer.comparison for layer in layers]):
            note = "some inner layers are below the budget, which applies only to a quantized model's outputs."
        return Divergence(
            model=manifest.name,
            source=setup.source_name,
            backend=manifest.backend,
            diverged=bool(first) or not right,
            first=first,
            hidden=hidden,
            note=note,
            sample=index + 1,
            outputs=outputs,
            layers=tuple(layers),
            warnings=(*setup.warnings, *filter(None, [reference.skip_reason])),
            sample_kind=reference.sample_kind,
        )

    def _pieces(self, sample: Tensors) -> Iterator[tuple[list[LayerComparison], list[OutputComparison]]]:
        """Yield the comparisons of a few layers at a time, with those of the model's own outputs in the same run."""
        setup = self.setup
        source, model = Exposable(setup.source, self.folder / "source"), Exposable(setup.model, self.folder / "model")
        outputs = {spec.name for spec in setup.header.outputs}
        types = {name: kind for name, kind in source.element_types().items() if name not in outputs}
        # Types cannot be inferred past a fused operator, so the source's types are used there.
        own_types = types | model.element_types()
        values = [value for value in _shared_values(setup) if value.name in types or value.name in outputs]
        counting, counts = source.counting([value.name for value in values if value.name in types])
        sizes = setup.source_at(counting).load()(sample)
        sizes_bytes = {
            name: int(sizes[count]) * helper.tensor_dtype_to_np_dtype(types[name]).itemsize
            for name, count in counts.items()
        }
        done = 0
        for piece in _split(values, sizes_bytes):
            self.on_progress(Progress(f"comparing layers {done + 1} to {done + len(piece)} of {len(values)}"))
            done += len(piece)
            inner = [value.name for value in piece if value.name in types]
            reference = setup.reference(source.exposing({name: types[name] for name in inner}), (sample,))
            (results,) = self._evaluate(model.exposing({name: own_types[name] for name in inner}), reference)
            found = {comparison.name: comparison for comparison in results}
            layers = [LayerComparison(it.op, it.source_nodes, found[it.name]) for it in piece if it.name in found]
            if layers:
                yield layers, [comparison for name, comparison in found.items() if name in outputs]

    def _evaluate(self, model: Path, reference: Reference) -> list[tuple[OutputComparison, ...]]:
        """Run `model` on the device instead of the staged model, with the staged model's options."""
        subject, gathered = self.staged_model.subject, ModelFiles.gather(model, "model")
        plan, samples = write_check(reference, self.folder)
        files = {**gathered.files, **samples}
        tuning = [file for file in subject.manifest.files if file.path == subject.manifest.options.tuner_file]
        manifest = replace(subject.manifest, model=gathered.main.path, files=(*files, *tuning), check=plan)
        with self.staged_model.context.client.staged(UploadStream(files)):
            return [result.outputs for result in self.lease.evaluate(replace(subject, manifest=manifest))]


def _shared_values(setup: ComparisonSetup) -> Iterator[_Value]:
    """Yield the source's computed values that still exist in the device's model, in that model's order."""
    source, model = read_wiring(setup.source), read_wiring(setup.model)
    producers = {name: node for node in source.nodes if node.op != "Constant" for name in node.outputs}
    lineage = lineage_between(setup.source, setup.model)
    for node in model.nodes:
        for name in filter(producers.__contains__, node.outputs):
            yield _Value(name, producers[name].op, lineage.sources([node.label]) or (producers[name].label,))


def _split(values: Sequence[_Value], sizes_bytes: dict[str, int]) -> Iterator[list[_Value]]:
    piece: list[_Value] = []
    total_bytes = 0
    for value in values:
        size_bytes = sizes_bytes.get(value.name, 0)
        if total_bytes and size_bytes and total_bytes + size_bytes > PIECE_BYTES:
            yield piece
            piece, total_bytes = [], 0
        piece.append(value)
        total_bytes += size_bytes
    if piece:
        yield piece


def _all_pass(comparisons: Sequence[OutputComparison]) -> bool:
    return all(comparison.passed for comparison in comparisons)
