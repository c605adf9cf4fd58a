"""One profile: take the lease, time each setting, trace the layers, and store the session."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from edgehaul.client.measurement import MeasurementLease
from edgehaul.common.paths import StrPath
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler import CompileOptions
from edgehaul.performance.profiling.deployed import require_as_pushed
from edgehaul.performance.profiling.layers import LayerReport, trace_layers, vendor_profile
from edgehaul.performance.profiling.options import ProfileOptions
from edgehaul.performance.profiling.recording import Recording
from edgehaul.performance.profiling.session import Point, Session, Timings
from edgehaul.performance.profiling.store import SessionStore
from edgehaul.performance.profiling.sweep import Setting, resized, settings_of
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.options import PushOptions
from edgehaul.release.staged_model import StagedModel, stage_model
from edgehaul.samples import generated_samples, stream_samples
from edgehaul_core import errors, telemetry
from edgehaul_core.formats import read_header
from edgehaul_core.measurement import Loading, MeasuredModel
from edgehaul_core.messages import Build, Capabilities
from edgehaul_core.preflight import require_honoured
from edgehaul_core.tensor_bytes import read_npz
from edgehaul_core.tensors import Tensors
from edgehaul_core.vision.recipe import images_under

_PINGS = 9
_MODEL_FAILURES = (
    errors.BackendError,
    errors.InvalidInputError,
    errors.OutOfMemoryError,
    errors.TimedOutError,
    errors.UnsupportedModelError,
    errors.WorkerCrashedError,
)
"""These errors lose only one point or the layer trace. What was measured before them stays valid."""


def profile(context: DeviceContext, model: StrPath, options: ProfileOptions, on_progress: OnProgress) -> Session:
    """Profile the model, and return the stored session. An interrupted profile stores nothing."""
    return SessionStore(context.home).add(measure_session(context, model, options, on_progress))


def measure_session(
    context: DeviceContext, model: StrPath, options: ProfileOptions, on_progress: OnProgress
) -> Session:
    """The session is not stored, and has no id."""
    with stage_model(context, model, _push_options(model, options), on_progress) as staged_model:
        manifest = staged_model.subject.manifest
        capabilities = context.client.probe(manifest.backend, staged_model.subject.settings)
        for threads in options.threads[:1]:
            require_honoured(replace(manifest.options, threads=threads), capabilities)
        sample, is_on_device = _sample(model, staged_model, options)
        settings = settings_of(options, staged_model.inputs, sample)
        with context.lease(f"profiling {manifest.name}", on_progress) as lease:
            work = _Work(lease, staged_model, capabilities, options, sample, is_on_device, on_progress)
            return work.session(settings)


def _push_options(model: StrPath, options: ProfileOptions) -> PushOptions:
    push = PushOptions(backend=options.backend, params=options.params, as_is=not options.compile, images=options.images)
    require_as_pushed(model, push)
    if _fixes_shape(model, options):
        return replace(push, compile=CompileOptions(input_shapes=options.input_shapes[0]).validated())
    return replace(push, inputs=options.inputs)


def _fixes_shape(model: StrPath, options: ProfileOptions) -> bool:
    """Whether to compile for one fixed input shape, as a push does. Some back ends need a fixed shape."""
    is_onnx = Path(model).suffix.lower() == ".onnx"
    return is_onnx and options.compile and len(options.input_shapes) == 1 and not options.batches


def _sample(model: StrPath, staged_model: StagedModel, options: ProfileOptions) -> tuple[Tensors, bool]:
    """The inputs to time, and whether they are the ones that the device runs by default."""
    if options.inputs is not None:
        specs = read_header(Path(model)).inputs if _fixes_shape(model, options) else staged_model.inputs
        images = images_under(staged_model.subject.manifest.recipe, options.images)
        return next(stream_samples(options.inputs, specs, images)), False
    for sample in staged_model.subject.manifest.check.samples:
        if copy := staged_model.copy_of(sample.inputs):
            return read_npz(copy), True
    for generated in generated_samples(staged_model.inputs):
        return generated, False
    raise errors.InvalidInputError("no inputs can be generated for the model", hint="Pass --inputs.")


@dataclass(frozen=True)
class _Work:
    lease: MeasurementLease
    staged_model: StagedModel
    capabilities: Capabilities
    options: ProfileOptions
    sample: Tensors
    sample_is_on_device: bool
    on_progress: OnProgress

    def session(self, settings: list[Setting]) -> Session:
        context, manifest = self.staged_model.context, self.staged_model.subject.manifest
        started_unix_s, round_trip_ms = time.time(), self._round_trip_ms()
        measured, omissions = [self._time(settings[0])], []
        for setting in settings[1:]:
            try:
                measured.append(self._time(setting))
            except _MODEL_FAILURES as error:
                omissions.append(f"{setting.label} was not measured: {error}")
        traced, vendor_files = self._layers(settings[0]), tuple[Path, ...]()
        try:
            vendor_files = self._vendor_files(settings[0])
        except (*_MODEL_FAILURES, errors.UsageError) as error:
            omissions.append(f"there is no vendor profile: {error}")
        description = measured[0][2].description
        return Session(
            started_unix_s=started_unix_s,
            device=context.name,
            model=manifest.name,
            version=self.staged_model.version,
            digest=manifest.source.digest,
            backend=manifest.backend,
            provider=description.provider,
            simulated=description.simulated,
            runtime=self.capabilities.runtime,
            agent_version=context.client.hello().version,
            hardware=context.client.health().hardware,
            plan=self.options.plan(),
            round_trip_ms=round_trip_ms,
            points=tuple(point for point, _, _ in measured),
            layers=traced.layers,
            layers_mapped_share=traced.mapped_share,
            no_layers_reason=traced.reason or None,
            vendor_files=tuple(map(str, vendor_files)),
            omissions=tuple(omissions),
            build=Build.of(manifest),
            timings=tuple(timings for _, timings, _ in measured),
        )

    def _time(self, setting: Setting) -> tuple[Point, Timings, Loading]:
        plan, step = self.options.plan(), f"timing {setting.label}".strip()
        parts = (telemetry.GPU, telemetry.NPU) if self.capabilities.accelerator else (telemetry.CPU,)
        recording = Recording(plan, parts)
        self.on_progress(Progress(step))
        with self._subject(setting) as subject:
            for event in self.lease.time([subject], plan):
                recording.add(event)
                self.on_progress(Progress(step, detail=recording.so_far()))
        return recording.finished(setting, subject.manifest.options)

    def _layers(self, setting: Setting) -> LayerReport:
        if not self.options.layers:
            return LayerReport(reason="they were not asked for")
        self.on_progress(Progress("tracing layers"))
        try:
            with self._subject(setting) as subject:
                return trace_layers(self.lease, self.staged_model, subject)
        except _MODEL_FAILURES as error:
            return LayerReport(reason=f"tracing failed: {error}")

    def _vendor_files(self, setting: Setting) -> tuple[Path, ...]:
        if self.options.vendor_profile is None:
            return ()
        self.on_progress(Progress("running the vendor's profiler"))
        with self._subject(setting) as subject:
            return vendor_profile(self.lease, subject, Path(self.options.vendor_profile))

    @contextmanager
    def _subject(self, setting: Setting) -> Iterator[MeasuredModel]:
        inputs = resized(self.sample, setting.shapes)
        as_it_is = self.sample_is_on_device and all(inputs[name] is array for name, array in self.sample.items())
        with nullcontext(self.staged_model.subject) if as_it_is else self.staged_model.fed(inputs) as subject:
            run = replace(subject.manifest.options, threads=setting.threads or subject.manifest.options.threads)
            yield replace(subject, manifest=replace(subject.manifest, options=run))

    def _round_trip_ms(self) -> float:
        times_ms = []
        for _ in range(_PINGS):
            began = time.perf_counter()
            self.staged_model.context.client.hello()
            times_ms.append((time.perf_counter() - began) * 1e3)
        return median(times_ms)
