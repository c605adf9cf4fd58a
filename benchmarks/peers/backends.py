"""What `push --tune` gains by searching across back ends, beside each runtime at its defaults.

Every contender is loaded by a local agent, which times them in turns on one sample that the tuner never saw.
MODELS=VDSR,MNIST in the environment narrows the run.
"""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

import edgehaul
from edgehaul.cli.views.tuning import show_tuning
from edgehaul.common.progress import silent
from edgehaul.device import connector_for
from edgehaul.performance.tuning.report import Tuning
from edgehaul.release.device_context import DeviceContext
from edgehaul_core.fallback import UNSUITED
from edgehaul_core.measurement import Batch, MeasuredModel, TimingPlan
from edgehaul_core.serialization import from_data
from peers.checking import models
from peers.checking.models import RealModel, photos, tensor
from peers.rounds import Row, quantity

PAGE = "tuning.md"
SEVEN = ("VDSR", "UltraFace", "YuNet", "PP-OCR detector", "PP-OCR recognizer", "PP-OCR classifier", "MiniLM")
OTHERS = ("MNIST", "ResNet-18", "FastestDet", "DTLN", "Silero VAD")
RUNTIMES = ("cpu", "openvino", "ncnn")
FLOAT32 = edgehaul.TuneOptions(min_snr_db=80, time_limit_s=40)
_BUDGETS = {"VDSR": {"min_snr_db": 40}, "MiniLM": {"min_cosine": 0.99}}
_UNSEEN = 4
_PLAN = TimingPlan(runs=20, duration_s=3.0, limit_s=20.0)


@dataclass(frozen=True)
class Result:
    """`ms` has each contender's time in each round. `agreement` is that of int8's decisions on unseen samples."""

    ms: dict[str, list[float]]
    chosen: dict[str, str]
    agreement: float | None

    def gain(self, ours: str, theirs: str) -> float:
        return statistics.median(other / own for own, other in zip(self.ms[ours], self.ms[theirs], strict=True))

    @property
    def best_runtime(self) -> str:
        return max(
            (name for name in self.ms if name in ("source", *RUNTIMES)), key=lambda name: self.gain(name, "source")
        )


def measure() -> list[Row]:
    names = os.environ["MODELS"].split(",") if "MODELS" in os.environ else [*SEVEN, *OTHERS]
    rows = []
    with _local_device() as device:
        features = device.status().hardware.cpu_features
        int8_target = 2.0 if {"avx512_vnni", "avx_vnni"} & set(features) else 1.7
        for threads, setting in ((1, "one thread"), (None, "all cores")):
            results = {name: _contest(device, _model(name), threads, with_int8=name in SEVEN) for name in names}
            rows += [_row(f"{name}, {setting}", result) for name, result in results.items()]
            if seven := [results[name] for name in SEVEN if name in results]:
                rows += [
                    _mean(f"float32, {setting}", [result.gain("float32", "source") for result in seven], 1.4),
                    _mean(f"int8 allowed, {setting}", [result.gain("int8", "source") for result in seven], int8_target),
                ]
    return [*rows, Row("the CPU's features", note=" ".join(features))]


@contextmanager
def _local_device() -> Iterator[edgehaul.Device]:
    with tempfile.TemporaryDirectory() as home:
        os.environ["EDGEHAUL_HOME"] = home
        with edgehaul.connect("local") as device:
            try:
                yield device
            finally:
                device.stop_agent()


def _model(name: str) -> RealModel:
    """The check's model, with samples of one size."""
    model = models.MODELS[name]()
    if name == "VDSR":
        return replace(model, samples=[{"x": tensor(photo.convert("L"), 96, 96)} for photo in photos()])
    if name == "YuNet":
        faces = photos(faces=True)
        return replace(model, samples=[{"input": tensor(face, 320, 320, std=1 / 255, bgr=True)} for face in faces])
    if name == "PP-OCR detector":
        pages = (models.printed(number, 320, 320, 14 + number) for number in range(models.COUNT))
        return replace(model, samples=[{"x": tensor(page, 320, 320, 0.5, 0.5)} for page in pages])
    if name == "MiniLM":
        passages = sorted(model.path.parent.glob("passages/*.npz"))[: models.COUNT]
        return replace(model, samples=[dict(np.load(passage)) for passage in passages])
    shapes = [array.shape for array in model.samples[0].values()]
    return replace(model, samples=[each for each in model.samples if [a.shape for a in each.values()] == shapes])


def _contest(device: edgehaul.Device, model: RealModel, threads: int | None, *, with_int8: bool) -> Result:
    seen, unseen = model.samples[:-_UNSEEN], model.samples[-_UNSEEN:]
    fixed = edgehaul.CompileOptions(input_shapes={name: array.shape for name, array in seen[0].items() if array.ndim})
    device.push(model.path, name="source", backend="cpu", compile=False, inputs=unseen, threads=threads)
    for runtime in RUNTIMES[1:]:
        with suppress(*UNSUITED):
            device.push(model.path, name=runtime, backend=runtime, compile=fixed, inputs=unseen, threads=threads)
    int8 = edgehaul.TuneOptions(time_limit_s=60, **_BUDGETS.get(model.name, {"min_snr_db": 20}))
    chosen = {}
    for name, options in {"float32": FLOAT32, **({"int8": int8} if with_int8 else {})}.items():
        pushed = device.push(model.path, name=name, compile=fixed, inputs=seen, threads=threads, tune=options)
        show_tuning(f"{model.name}, {name}", tuning := from_data(Tuning, pushed.compiled["tuning"]))
        chosen[name] = tuning.chosen.name
    agreement = _agreement(device, model, unseen) if with_int8 and model.decide else None
    result = Result(_times(device, names := [each.name for each in device.models()]), chosen, agreement)
    for name in names:
        device.remove(name)
    sys.stdout.flush()
    return result


def _agreement(device: edgehaul.Device, model: RealModel, samples: list[dict[str, np.ndarray]]) -> float:
    ours, theirs = (
        np.concatenate([np.ravel(model.decide(list(device.run(name, sample).values()))) for sample in samples])
        for name in ("int8", "source")
    )
    return float(np.mean(ours == theirs))


def _times(device: edgehaul.Device, names: list[str]) -> dict[str, list[float]]:
    context, source = DeviceContext.of(connector_for(device)), device.history("source").active.manifest
    sample = next(
        replace(file, path="unseen.npz") for file in source.files if file.path == source.check.samples[0].inputs
    )
    manifests = [device.history(name).active.manifest for name in names]
    subjects = [MeasuredModel(replace(m, files=(*m.files, sample)), context.settings, sample.path) for m in manifests]
    for name in names:
        device.unload(name)
    times: dict[str, list[float]] = {name: [] for name in names}
    with context.lease("a benchmark", silent) as lease:
        for event in lease.time(subjects, _PLAN):
            if isinstance(event, Batch):
                times[names[event.subject]].append(statistics.median(event.latency_ns) / 1e6)
    return times


def _row(work: str, result: Result) -> Row:
    best = result.best_runtime
    note = f"{result.chosen['float32']}: {result.gain('float32', 'source'):.2f} times ONNX Runtime"
    if "int8" in result.chosen:
        note += f"; {result.chosen['int8']}: {result.gain('int8', 'source'):.2f}"
    if result.agreement is not None:
        note += f", with {result.agreement:.2%} of the decisions equal"
    ratio, (ours, theirs) = result.gain("float32", best), (statistics.median(result.ms[n]) for n in ("float32", best))
    beside = "ONNX Runtime" if best == "source" else best
    return Row(
        work, beside, "at least 0.97", quantity(ours, "ms"), quantity(theirs, "ms"), (ratio,), ratio >= 0.97, note
    )


def _mean(work: str, gains: list[float], target: float) -> Row:
    mean = statistics.geometric_mean(gains)
    return Row(
        f"**mean of {len(gains)}, {work}**", "ONNX Runtime", f"at least {target:g}", ratios=(mean,), met=mean >= target
    )
