"""The back ends that a search may use on one device, the likeliest winner first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from edgehaul.common.parallel import on_each
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.targets import TARGETS, Target
from edgehaul.performance.tuning.report import ORIGINAL
from edgehaul.performance.tuning.variants import TuningVariant
from edgehaul.release import vendors
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.device_context import DeviceContext, ResolvedTarget
from edgehaul.release.options import PushOptions
from edgehaul.release.tune_options import THROUGHPUT
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import UnreachableError
from edgehaul_core.manifest import MAX_CONCURRENCY


@dataclass(frozen=True)
class BackendOffer:
    """`plain` builds what a plain push to this back end would serve.

    `switches` are the run options that trade accuracy for speed, and `threading` the others that are worth trying.
    `precision_modes` are those of its vendor's compiler.
    """

    target: Target
    plain: Callable[[], TuningVariant]
    switches: Sequence[str] = ()
    threading: Sequence[dict[str, Any]] = ()
    precision_modes: Sequence[str] = ()

    def in_precision_modes(self, plain: TuningVariant) -> list[TuningVariant]:
        prefix = "" if plain.name == ORIGINAL else f"{plain.name}, "
        return [
            replace(plain, name=f"{prefix}--precision-mode {mode}", precision_mode=mode)
            for mode in self.precision_modes
        ]


def names_a_backend(options: PushOptions) -> bool:
    return bool(options.backend or options.compile.targets)


def is_tunable(target: Target) -> bool:
    """A simulator's times say nothing about its chip."""
    vendor = vendors.compiler_of(target.backend)
    return not target.simulated and (vendor.keeps_interface if vendor else "onnx" in target.formats)


def usable_backends(
    context: DeviceContext, builder: ReleaseBuilder, first: ResolvedTarget, on_progress: OnProgress
) -> list[ResolvedTarget]:
    """`first`, and unless the user chose it, the device's other back ends that take this model and these options."""
    if names_a_backend(builder.options):
        return [first]
    on_progress(Progress("asking which back ends the device has"))
    names = [name for name in BACKENDS if name != first.target.backend and is_tunable(TARGETS[name])]
    outcomes = on_each(names, lambda name: builder.resolve(context, TARGETS[name]))
    for outcome in outcomes:
        if isinstance(outcome.error, UnreachableError):
            raise outcome.error
    others = [outcome.value for outcome in outcomes if outcome.value and not outcome.value.capabilities.emulated]
    return [first, *sorted(others, key=lambda each: each.capabilities.accelerator is None)]


def offers_of(
    context: DeviceContext, builder: ReleaseBuilder, backends: Sequence[ResolvedTarget], on_progress: OnProgress
) -> list[BackendOffer]:
    """The first of `backends` serves the original."""
    assert builder.options.tune
    for_throughput = builder.options.tune.objective == THROUGHPUT

    def plain(resolved: ResolvedTarget) -> TuningVariant:
        backend, run = str(resolved.target.backend), builder.source.run_options(resolved.capabilities.run_options)
        # A vendor's compiler starts from the source, and builds in float16.
        model = builder.source.model() if resolved.toolchain else builder.compiled_for(resolved, on_progress)
        files = tuple(reversed(model.files.values()))
        lossy = bool(run.fp16 or run.fast_math or resolved.toolchain) or builder.job().header.is_quantized()
        return TuningVariant(ORIGINAL if resolved is backends[0] else backend, files, run, lossy, backend=backend)

    def offer(resolved: ResolvedTarget) -> BackendOffer:
        capabilities, hardware = resolved.capabilities, context.hardware_kind(resolved.capabilities)
        undecided = [name for name in capabilities.run_options if getattr(builder.options.run, name, False) is None]
        counts = hardware.thread_counts() if "threads" in undecided and not capabilities.accelerator else []
        threading = [{"threads": count} for count in counts]
        if for_throughput and "concurrency" in undecided:
            lanes = [
                {**each, "concurrency": min(hardware.cores // each["threads"], MAX_CONCURRENCY)} for each in threading
            ]
            threading = lanes or [{"concurrency": count} for count in (2, 4)]
        switches = [name for name in ("fp16", "fast_math") if name in undecided]
        vendor = builder.vendor_compiler(resolved.target.backend)
        modes = vendor.precision_modes(builder.options.compile) if vendor else ()
        return BackendOffer(resolved.target, partial(plain, resolved), switches, threading, modes)

    return list(map(offer, backends))
