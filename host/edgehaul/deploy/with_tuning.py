"""Pushing with `--tune`, once for each kind of hardware, and pushing a file that was tuned before."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

from edgehaul.common.progress import OnProgress, Progress
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.bundle import ReleaseBundle
from edgehaul.release.device_context import DeviceContext, ResolvedTarget
from edgehaul.release.options import PushOptions
from edgehaul_core.serialization import to_data


def tuned_bundle(
    context: DeviceContext, resolved: ResolvedTarget, builder: ReleaseBuilder, on_progress: OnProgress
) -> ReleaseBundle:
    """The first device of its kind tunes, while the others of that kind wait. Each checks the result itself."""
    on_progress(Progress("tuning, or waiting for a device of its kind that is"))
    kind = context.hardware_kind(resolved.capabilities)
    return builder.work.shared((kind, resolved.target.name), partial(_tune, context, resolved, builder, on_progress))


def tuning_mismatch(context: DeviceContext, builder: ReleaseBuilder, backend: str) -> str:
    """A warning for a tuned file that meets other hardware than it was tuned for; else empty."""
    if not (metadata := builder.tuning_metadata()):
        return ""
    capabilities = context.capabilities(backend)
    return metadata.mismatch(context.hardware_kind(capabilities), capabilities.run_options)


def _tune(
    context: DeviceContext, resolved: ResolvedTarget, builder: ReleaseBuilder, on_progress: OnProgress, folder: Path
) -> ReleaseBundle:
    from edgehaul.performance.tuning.tuner import tune_for

    given, output = builder.options, folder / "tuned.onnx"
    tuning = replace(tune_for(context, resolved, builder, output, on_progress), output=None, check_file=None)
    options = PushOptions(name=builder.name, tolerance=given.tolerance, run=given.run)
    capabilities = resolved.capabilities
    bundle = builder.derived(output, options).build(
        resolved.target, capabilities.simulated, on_progress, offered=capabilities.run_options
    )
    source = builder.build(resolved.target, capabilities.simulated, on_progress)
    lineage = builder.lineage(bundle.model)
    manifest = replace(
        source.manifest,
        files=(*bundle.manifest.files, *lineage),
        options=bundle.manifest.options,
        check=bundle.manifest.check,
        assumed_range=bundle.manifest.assumed_range,
        compiled={"tuning": to_data(tuning), "warnings": list(tuning.warnings)},
    )
    return replace(bundle, manifest=manifest, files={**bundle.files, **lineage}, warnings=source.warnings)
